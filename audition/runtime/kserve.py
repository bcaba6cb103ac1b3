"""Runs services on KServe. All epochs of a service share one name, and a label tells which."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from audition.base.errors import Failure, PlatformError, SupersededError, TransientError
from audition.base.naming import ServiceId, kubernetes_name
from audition.base.polling import wait_until
from audition.runtime import pods
from audition.runtime.cluster import Cluster, Kind, Object
from audition.runtime.inference_service import (
    CONTAINER,
    EPOCH_LABEL,
    INSTALLATION_LABEL,
    PURPOSE_LABEL,
    SUBMISSION_ANNOTATION,
    render,
)
from audition.runtime.protocol import ListedService, ServiceFault
from audition.runtime.settings import ClusterSettings
from audition.serving.spec import ServiceSpec

STOP_ANNOTATION = "serving.kserve.io/stop"

_KIND: Kind = "inferenceservices"
_GONE_SECONDS = 180
_MOST_RESTARTS = 2
# The reasons, in KServe's conditions, for which there will be no pod.
_NO_POD = ("ReconcileFailed", "FailedCreate", "RevisionFailed", "ServerlessModeRejected")


class KServeRuntime:
    def __init__(self, cluster: Cluster, settings: ClusterSettings) -> None:
        self._cluster, self._settings = cluster, settings
        self._doctor = pods.PodDoctor(
            cluster,
            settings.pod_start_deadline_seconds,
            "The service's pod",
            "`services` or `gpu_classes`",
        )

    def render(self, spec: ServiceSpec) -> dict[str, Any]:
        return render(spec, self._settings)

    def create(self, spec: ServiceSpec) -> str:
        manifest, service = self.render(spec), spec.id
        name = manifest["metadata"]["name"]
        found = self._any_epoch(service)
        if found and _epoch(found) > service.epoch:
            raise SupersededError.of(service.submission_id)
        # Never updated in place: Ready stays true through an update, and it needs GPUs twice over.
        if found and (_epoch(found) < service.epoch or not _is_wanted(found)):
            self.delete(service)
        if not self._cluster.create(_KIND, manifest):
            found = self._any_epoch(service)
            if found is None:
                raise PlatformError(
                    "cluster_refused",
                    f"The InferenceService {name} exists, and is not this submission's.",
                    "The operator should remove it. Or resubmit, which takes another name.",
                )
            if _epoch(found) != service.epoch:
                raise SupersededError.of(service.submission_id)
        settings = self._settings
        return f"http://{name}-predictor.{settings.namespace}.svc.{settings.cluster_domain}"

    def trouble(self, service: ServiceId) -> ServiceFault | None:
        found = self._any_epoch(service)
        if not (found and _epoch(found) == service.epoch and _is_wanted(found)):
            return ServiceFault(_died(service, "its InferenceService was stopped or deleted"))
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
        ours = self._cluster.find(_KIND, labels=f"app.kubernetes.io/managed-by=audition,{labels}")
        return [
            ListedService(
                ServiceId(submission_id, _epoch(found), found["metadata"]["labels"][PURPOSE_LABEL]),
                found["metadata"]["labels"][INSTALLATION_LABEL],
                datetime.fromisoformat(found["metadata"]["creationTimestamp"]),
                stopped=not _is_wanted(found),
            )
            for found in ours
            if (submission_id := _annotation(found, SUBMISSION_ANNOTATION))
        ]

    def stop(self, *services: ServiceId) -> int:
        removed = self.delete(*(each for each in services if each.purpose != "chat"))
        for found in self._up_to_epoch(each for each in services if each.purpose == "chat"):
            self._cluster.annotate(_KIND, found, {STOP_ANNOTATION: "true"})
            self._wait(found, self._holds_no_gpus)
            removed += _is_wanted(found)
        return removed

    def delete(self, *services: ServiceId) -> int:
        doomed = self._up_to_epoch(services)
        for found in doomed:
            self._cluster.delete(_KIND, found)
        for found in doomed:
            self._wait(found, self._is_gone)
        return len(doomed)

    def _any_epoch(self, service: ServiceId) -> Object | None:
        """Return the InferenceService of this name, unless it is another submission's."""
        found = self._cluster.get(_KIND, kubernetes_name(service, self._settings.namespace))
        is_ours = found and _annotation(found, SUBMISSION_ANNOTATION) == service.submission_id
        return found if is_ours else None

    def _up_to_epoch(self, services: Iterable[ServiceId]) -> list[Object]:
        existing = ((self._any_epoch(service), service.epoch) for service in services)
        return [found for found, epoch in existing if found and _epoch(found) <= epoch]

    def _pods(self, found: Object) -> list[Object]:
        name = f"serving.kserve.io/inferenceservice={found['metadata']['name']}"
        return self._cluster.find("pods", labels=f"{name},{EPOCH_LABEL}={_epoch(found)}")

    def _holds_no_gpus(self, found: Object) -> bool:
        return not any(map(pods.is_running, self._pods(found)))

    def _is_gone(self, found: Object) -> bool:
        now = self._cluster.get(_KIND, found["metadata"]["name"])
        is_same = now and now["metadata"]["uid"] == found["metadata"]["uid"]
        return not is_same and self._holds_no_gpus(found)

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
        conditions = found.get("status", {}).get("conditions")
        if not conditions and pods.age(found) > min(30, self._doctor.start_deadline_seconds):
            return self._doctor.cannot_start(found, "KServe's controller has not taken it up")
        for condition in conditions or ():
            if condition.get("reason") in _NO_POD:
                said = condition.get("message") or condition["reason"]
                return self._doctor.cannot_start(found, said)
        return None

    def _wait(self, found: Object, is_over: Callable[[Object], bool]) -> None:
        if not wait_until(lambda: is_over(found), every=0.5, seconds=_GONE_SECONDS):
            raise TransientError(
                "service_not_stopped",
                f"The InferenceService {found['metadata']['name']} was told to go "
                f"{_GONE_SECONDS} s ago, and has not.",
                "The operator should check KServe's controller and the pods' node. Then run "
                "this again.",
            )


def _epoch(found: Object) -> int:
    return int(found["metadata"]["labels"][EPOCH_LABEL])


def _annotation(found: Object, name: str) -> str | None:
    return dict[str, str](found["metadata"].get("annotations") or {}).get(name)


def _is_wanted(found: Object) -> bool:
    stopped = _annotation(found, STOP_ANNOTATION) == "true"
    return not (stopped or found["metadata"].get("deletionTimestamp"))


def _reported_failure(ended: Object | None) -> Failure | None:
    """Return the error that the service wrote as it stopped."""
    with suppress(ValueError):
        return TypeAdapter(Failure).validate_json((ended or {}).get("message") or "")
    return None


def _died(service: ServiceId, reason: str) -> Failure:
    return TransientError(
        "service_died",
        f"The service of {service.submission_id} is not running: {reason}.",
        "Read its last lines in `audition logs`, then redeploy.",
    ).failure
