"""Runs services on Kubernetes, each as one object of some kind that owns its pods.

All epochs of a service share one name, and a label tells which.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import ClassVar

from pydantic import TypeAdapter

from audition.base.errors import Failure, PlatformError, SupersededError, TransientError
from audition.base.naming import ServiceId
from audition.base.polling import wait_until
from audition.runtime import node_choice, pods
from audition.runtime.cluster import Cluster, Kind, Object
from audition.runtime.head_start import render_head_start
from audition.runtime.kubernetes_jobs import FLOW_RUN_LABEL
from audition.runtime.protocol import HeadStart, ListedService, ServiceFault
from audition.runtime.service_pod import (
    CONTAINER,
    EPOCH_LABEL,
    INSTALLATION_LABEL,
    PURPOSE_LABEL,
)
from audition.runtime.settings import ClusterSettings
from audition.serving.spec import ServiceSpec

_GONE_SECONDS = 180
_MOST_RESTARTS = 2
# The reasons, in the object's conditions, for which there will be no pod.
_NO_POD = ("ReconcileFailed", "FailedCreate", "RevisionFailed")


class ClusterRuntime(ABC):
    kind: ClassVar[Kind]
    noun: ClassVar[str]
    pod_label: ClassVar[str]
    """The label whose value, on each pod, is its owner's name."""

    def __init__(self, cluster: Cluster, settings: ClusterSettings) -> None:
        self._cluster, self._settings = cluster, settings
        self._doctor = pods.PodDoctor(
            cluster,
            settings.pod_start_deadline_seconds,
            "The service's pod",
            "`services` or `gpu_classes`",
        )

    @abstractmethod
    def render(self, spec: ServiceSpec, nodes: Collection[str] = ()) -> Object:
        """Render the object, whose pods prefer these `nodes`."""

    @abstractmethod
    def _expose(self, found: Object) -> str:
        """See that the object has a Service in front of its pods, and return that one's name."""

    @contextmanager
    def head_start(self, plan: HeadStart) -> Iterator[None]:
        cluster, card = self._cluster, self._settings.gpu_class(plan.placement.gpu_class)
        full = node_choice.nodes_with_gpus_taken(cluster, card.per_node - plan.placement.gpu_count)
        affinity = node_choice.affinity(self._nodes_ready_for(plan.model.uri), avoid=full)
        run_pod = pods.newest(cluster.find("pods", labels=f"{FLOW_RUN_LABEL}={plan.run_id}"))
        job = render_head_start(plan, self._settings, affinity, run_pod)
        try:
            cluster.create("jobs", job)
            yield
        finally:
            if found := cluster.get("jobs", job["metadata"]["name"]):
                cluster.delete("jobs", found)

    def create(self, spec: ServiceSpec) -> str:
        manifest, service = self.render(spec, self._nodes_ready_for(spec.model_uri)), spec.id
        found = self._any_epoch(service)
        if found and _epoch(found) > service.epoch:
            raise SupersededError.of(service.name)
        # Never updated in place: Ready stays true through an update, and it needs GPUs twice over.
        if found and (_epoch(found) < service.epoch or not self._is_wanted(found)):
            self.delete(service)
        is_new = self._cluster.create(self.kind, manifest)
        found = self._any_epoch(service)
        if not (found or is_new):
            raise PlatformError(
                "cluster_refused",
                f"The {self.noun} {manifest['metadata']['name']} exists, and is not Audition's.",
                "The operator should remove it. Then redeploy.",
            )
        if not found or _epoch(found) != service.epoch:
            raise SupersededError.of(service.name)
        settings = self._settings
        return f"http://{self._expose(found)}.{settings.namespace}.svc.{settings.cluster_domain}"

    def trouble(self, service: ServiceId) -> ServiceFault | None:
        found = self._any_epoch(service)
        if not (found and _epoch(found) == service.epoch and self._is_wanted(found)):
            return ServiceFault(_died(service, f"its {self.noun} was stopped or deleted"))
        if not (running := self._pods(found)):
            return self._without_pods(found)
        # One replica that can start is enough.
        faults = [self._of_pod(service, pod) for pod in running]
        return min(filter(None, faults), key=lambda fault: fault.final) if all(faults) else None

    def recent_log(self, service: ServiceId) -> str:
        found = self._any_epoch(service)
        pod = pods.newest(self._pods(found)) if found and _epoch(found) == service.epoch else None
        if not pod:
            return ""
        log = partial(self._cluster.log, pod["metadata"]["name"], CONTAINER)
        # Just after a restart, the last run has more to say than this one.
        return log(previous=True) or log()

    def services(self) -> list[ListedService]:
        labels = f"{EPOCH_LABEL},{PURPOSE_LABEL},{INSTALLATION_LABEL}"
        ours = self._cluster.find(
            self.kind, labels=f"app.kubernetes.io/managed-by=audition,{labels}"
        )
        return [
            ListedService(
                ServiceId(
                    found["metadata"]["name"],
                    _epoch(found),
                    found["metadata"]["labels"][PURPOSE_LABEL],
                ),
                found["metadata"]["labels"][INSTALLATION_LABEL],
                datetime.fromisoformat(found["metadata"]["creationTimestamp"]),
            )
            for found in ours
        ]

    def delete(self, service: ServiceId) -> bool:
        found = self._any_epoch(service)
        if not found or _epoch(found) > service.epoch:
            return False
        self._cluster.delete(self.kind, found)
        self._wait(found, self._is_gone)
        return True

    def _nodes_ready_for(self, uri: str) -> set[str]:
        nodes = node_choice.nodes_with_a_head_start(self._cluster, uri)
        if self._settings.services.node_cache_claim:
            nodes |= node_choice.nodes_with_a_copy(self._cluster, uri)
        return nodes

    def _any_epoch(self, service: ServiceId) -> Object | None:
        """Return the object of this name, unless someone else has made it."""
        found = self._cluster.get(self.kind, service.name)
        return found if found and EPOCH_LABEL in (found["metadata"].get("labels") or {}) else None

    def _pods(self, found: Object) -> list[Object]:
        name = f"{self.pod_label}={found['metadata']['name']}"
        return self._cluster.find("pods", labels=f"{name},{EPOCH_LABEL}={_epoch(found)}")

    def _is_wanted(self, found: Object) -> bool:
        return not found["metadata"].get("deletionTimestamp")

    def _is_gone(self, found: Object) -> bool:
        now = self._cluster.get(self.kind, found["metadata"]["name"])
        is_same = now and now["metadata"]["uid"] == found["metadata"]["uid"]
        return not is_same and not any(map(pods.is_running, self._pods(found)))

    def _of_pod(self, service: ServiceId, pod: Object) -> ServiceFault | None:
        if fault := self._doctor.examine(pod, CONTAINER):
            return fault
        ended, restarts = pods.last_exit(pod, CONTAINER)
        keeps_failing = restarts >= _MOST_RESTARTS
        # Its first restart comes at once, so an error that will repeat may be behind it already.
        failure = _reported_failure(ended or pods.previous_exit(pod, CONTAINER))
        if failure and failure.kind != "transient":
            return ServiceFault(failure)
        if not ended:
            return None
        reason = f"its container ended with status {ended['exitCode']}. {ended.get('message', '')}"
        return ServiceFault(failure or _died(service, reason.strip(". ")), keeps_failing)

    def _without_pods(self, found: Object) -> ServiceFault | None:
        for condition in found.get("status", {}).get("conditions") or ():
            if condition.get("reason") in _NO_POD:
                said = condition.get("message") or condition["reason"]
                return self._doctor.cannot_start(found, said)
        return None

    def _wait(self, found: Object, is_over: Callable[[Object], bool]) -> None:
        if not wait_until(lambda: is_over(found), every=0.5, seconds=_GONE_SECONDS):
            raise TransientError(
                "service_not_stopped",
                f"The {self.noun} {found['metadata']['name']} was told to go "
                f"{_GONE_SECONDS} s ago, and has not.",
                "The operator should check its controller and the pods' node. Then run this again.",
            )


def _epoch(found: Object) -> int:
    return int(found["metadata"]["labels"][EPOCH_LABEL])


def _reported_failure(ended: Object | None) -> Failure | None:
    """Return the error that the service wrote as it stopped."""
    with suppress(ValueError):
        return TypeAdapter(Failure).validate_json((ended or {}).get("message") or "")
    return None


def _died(service: ServiceId, reason: str) -> Failure:
    return TransientError(
        "service_died",
        f"The service {service.name} is not running: {reason}.",
        "Read its last lines in `audition logs`, then redeploy.",
    ).failure
