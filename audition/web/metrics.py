"""The gateway's metrics: its own requests, and the installation's state from the registry."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from fastapi import APIRouter, Depends, Response
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from audition.records import Status
from audition.records.services import ServiceState
from audition.registry import Registry
from audition.registry.health import DeployHealth
from audition.registry.tables import now
from audition.web.access import scraper_or_person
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
        gpus, stored = self._registry.slots.gpus_in_use(), self._registry.artifacts.stored_bytes()
        yield GaugeMetricFamily("audition_gpus_held", "By services, in the budget.", gpus)
        yield GaugeMetricFamily("audition_stored_bytes", "Of all artifacts.", stored)
        yield GaugeMetricFamily(
            "audition_reconciled_timestamp_seconds",
            "When reconcile last ran without a failure, or 0.",
            float(self._registry.facts.get("reconciled") or 0),
        )
        yield from self._services()
        yield from self._deploys()

    def _services(self) -> Iterator[Metric]:
        known = [each for each in self._registry.services.all() if each.purpose == "chat"]
        states = Counter(each.shown_state for each in known if each.submission_ids)
        by_state = GaugeMetricFamily("audition_services", "By state.", labels=["state"])
        for state in get_args(ServiceState):
            by_state.add_metric([state], states[state])
        yield by_state
        parked = sum(len(each.users(Status.DEPLOYED)) for each in known if not each.is_active)
        yield GaugeMetricFamily("audition_parked_submissions", "Deployed, and parked.", parked)

    def _deploys(self) -> Iterator[Metric]:
        # No label names a submission: any key reads these, and some submissions are private.
        health = DeployHealth(self._registry.database)
        failed = GaugeMetricFamily(
            "audition_recent_failures",
            "Submissions that failed in the last hour, and are still failed.",
            labels=["kind", "code"],
        )
        for labels, count in health.failures_since(now() - timedelta(hours=1)).items():
            failed.add_metric(labels, count)
        yield failed
        waits = GaugeMetricFamily(
            "audition_longest_wait_seconds",
            "The longest that any submission has been in this status.",
            labels=["status"],
        )
        for status, seconds in health.longest_waits().items():
            waits.add_metric([status], seconds)
        yield waits


@router.get("/metrics", response_class=Response, dependencies=[Depends(scraper_or_person)])
def metrics(gateway: TheGateway) -> Response:
    """Get the gateway's metrics, for Prometheus."""
    return gateway.metrics.response()
