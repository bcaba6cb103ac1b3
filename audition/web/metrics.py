"""The gateway's metrics: its own requests, and the installation's state from the registry."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from audition.records import Status
from audition.registry import Registry
from audition.web.access import Anyone
from audition.web.gateway import TheGateway

router = APIRouter(tags=["probes"])


class RegistryCollector(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        counts = self._registry.records.counts()
        by_status = GaugeMetricFamily("audition_submissions", "By status.", labels=["status"])
        for status in Status:
            by_status.add_metric([status], counts.get(status, 0))
        yield by_status
        gpus, stored = self._registry.gpus.in_use(), self._registry.artifacts.stored_bytes()
        yield GaugeMetricFamily("audition_gpus_held", "By services, in the budget.", gpus)
        yield GaugeMetricFamily("audition_stored_bytes", "Of all artifacts.", stored)


@router.get("/metrics", response_class=Response)
def metrics(gateway: TheGateway, caller: Anyone) -> Response:
    """Get the gateway's metrics, for Prometheus."""
    return gateway.metrics.response()
