"""A service's metrics. Those of chats carry the label `submission_id`."""

from collections.abc import Iterator
from copy import copy

from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response
from starlette.types import Scope

from audition.base.metrics import Metrics
from audition.serving.admission import Admission
from audition.serving.spec import ServiceSpec
from audition.serving.variants import ServedVariants

_LABEL = "submission_id"


class ServiceMetrics(Metrics, Collector):
    def __init__(self, spec: ServiceSpec, variants: ServedVariants, admission: Admission) -> None:
        super().__init__("audition_service", [_LABEL])
        self._spec, self._variants, self._admission = spec, variants, admission
        # Not every 429 is one of these: background work gets them while all is well.
        self.overloads = Counter(
            "audition_service_overloads",
            "Users' chats that found their submission's queue full.",
            [_LABEL],
            registry=self.registry,
        )
        self.registry.register(self)

    def own_labels(self, scope: Scope) -> list[str]:
        variant = scope.get("state", {}).get("variant")
        return [variant.submission_id if variant and scope["path"] == "/chat" else ""]

    def collect(self) -> Iterator[Metric]:
        labels = [_LABEL, "engine", "service"]
        served = GaugeMetricFamily("audition_service_info", "What is served.", labels=labels)
        chats = GaugeMetricFamily(
            "audition_service_open_chats", "Users' chats not yet answered.", labels=[_LABEL]
        )
        for name in self._variants.by_id:
            served.add_metric([name, self._spec.engine, self._spec.id.name], 1)
            chats.add_metric([name], self._admission.queues[name].open)
        yield from (served, chats)

    def add(self, submission_id: str) -> None:
        """Start a variant's count at 0, or Prometheus would miss its first overloads."""
        self.overloads.labels(submission_id)

    def drop(self, submission_id: str) -> None:
        for metric in (self.requests, self.seconds, self.overloads):
            metric.remove_by_labels({_LABEL: submission_id})

    def response_for(self, submission_id: str) -> Response:
        """Return the metrics without those of the other submissions."""
        text = generate_latest(_OneSubmission(self.registry, submission_id))
        return Response(text, media_type=CONTENT_TYPE_LATEST)


class _OneSubmission(Collector):
    def __init__(self, whole: Collector, submission_id: str) -> None:
        self._whole, self._shown = whole, ("", submission_id)

    def collect(self) -> Iterator[Metric]:
        for metric in map(copy, self._whole.collect()):
            metric.samples = [s for s in metric.samples if s.labels.get(_LABEL, "") in self._shown]
            yield metric
