"""Services as KServe InferenceServices: one name for each submission, labelled with its epoch."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, get_args

from pydantic import TypeAdapter

from audition.base.errors import Failure, PlatformError, SupersededError, TransientError
from audition.base.naming import Purpose, kubernetes_name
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
        manifest = self.render(spec)
        name = manifest["metadata"]["name"]
        found = self._find(spec.submission_id, spec.purpose)
        if found and _epoch(found) > spec.epoch:
            raise SupersededError.of(spec.submission_id)
        # Never updated in place: Ready stays true through an update, and it needs GPUs twice over.
        if found and (_epoch(found) < spec.epoch or not _is_wanted(found)):
            self.delete(spec.submission_id, spec.epoch, spec.purpose)
        if not self._cluster.create(_KIND, manifest):
            found = self._find(spec.submission_id, spec.purpose)
            if found is None:
                raise PlatformError(
                    "cluster_refused",
                    f"The InferenceService {name} exists, and is not this submission's.",
                    "The operator should remove it. Or resubmit, which takes another name.",
                )
            if _epoch(found) != spec.epoch:
                raise SupersededError.of(spec.submission_id)
        settings = self._settings
        return f"http://{name}-predictor.{settings.namespace}.svc.{settings.cluster_domain}"

    def trouble(
        self, submission_id: str, epoch: int, purpose: Purpose = "chat"
    ) -> ServiceFault | None:
        found = self._find(submission_id, purpose)
        if not (found and _epoch(found) == epoch and _is_wanted(found)):
            return ServiceFault(_died(submission_id, "its InferenceService was stopped or deleted"))
        if not (running := self._pods(found)):
            return self._without_pods(found)
        # One replica that can start is enough.
        troubles = [self._of_pod(submission_id, pod) for pod in running]
        return min(filter(None, troubles), key=lambda t: t.final) if all(troubles) else None

    def recent_log(self, submission_id: str, epoch: int, purpose: Purpose = "chat") -> str:
        found = self._find(submission_id, purpose)
        if not (found and _epoch(found) == epoch and (pod := pods.newest(self._pods(found)))):
            return ""
        name = pod["metadata"]["name"]
        # Just after a restart, the last run has more to say than this one.
        return self._cluster.log(name, CONTAINER, previous=True) or self._cluster.log(
            name, CONTAINER
        )

    def services(self) -> list[ListedService]:
        ours = f"app.kubernetes.io/managed-by=audition,{EPOCH_LABEL},{PURPOSE_LABEL}"
        return [
            ListedService(
                submission_id,
                _epoch(found),
                found["metadata"]["labels"][PURPOSE_LABEL],
                found["metadata"]["labels"].get(INSTALLATION_LABEL),
                datetime.fromisoformat(found["metadata"]["creationTimestamp"]),
                stopped=not _is_wanted(found),
            )
            for found in self._cluster.find(_KIND, labels=ours)
            if (submission_id := _annotation(found, SUBMISSION_ANNOTATION))
        ]

    def stop(self, submission_id: str, up_to_epoch: int) -> int:
        removed = self.delete(submission_id, up_to_epoch, "profiler")
        found = self._find(submission_id, "chat")
        if not found or _epoch(found) > up_to_epoch:
            return removed
        self._cluster.annotate(_KIND, found, {STOP_ANNOTATION: "true"})
        self._wait(found, lambda: not self._holds_gpus(found))
        return removed + _is_wanted(found)

    def delete(self, submission_id: str, up_to_epoch: int, purpose: Purpose | None = None) -> int:
        existing = (self._find(submission_id, p) for p in get_args(Purpose) if purpose in (None, p))
        doomed = [found for found in existing if found and _epoch(found) <= up_to_epoch]
        for found in doomed:
            self._cluster.delete(_KIND, found)
        for found in doomed:
            self._wait_until_gone(found)
        return len(doomed)

    def _find(self, submission_id: str, purpose: Purpose) -> Object | None:
        name = kubernetes_name(submission_id, purpose, self._settings.namespace)
        found = self._cluster.get(_KIND, name)
        return (
            found if found and _annotation(found, SUBMISSION_ANNOTATION) == submission_id else None
        )

    def _pods(self, found: Object) -> list[Object]:
        name = f"serving.kserve.io/inferenceservice={found['metadata']['name']}"
        return self._cluster.find("pods", labels=f"{name},{EPOCH_LABEL}={_epoch(found)}")

    def _holds_gpus(self, found: Object) -> bool:
        return any(map(pods.is_running, self._pods(found)))

    def _of_pod(self, submission_id: str, pod: Object) -> ServiceFault | None:
        if trouble := self._doctor.examine(pod, CONTAINER):
            return trouble
        ended, restarts = pods.last_exit(pod, CONTAINER)
        # Its first restart comes at once, so an error that will repeat may be behind it already.
        if (failure := _own_account(ended or pods.previous_exit(pod, CONTAINER))) and (
            ended or failure.kind != "transient"
        ):
            return ServiceFault(failure, failure.kind != "transient" or restarts >= _MOST_RESTARTS)
        if ended:
            reason = (
                f"its container ended with status {ended['exitCode']}. {ended.get('message', '')}"
            )
            return ServiceFault(
                _died(submission_id, reason.strip(". ")), restarts >= _MOST_RESTARTS
            )
        return None

    def _without_pods(self, found: Object) -> ServiceFault | None:
        conditions = found.get("status", {}).get("conditions")
        if not conditions and pods.age(found) > min(30, self._doctor.start_deadline_seconds):
            return self._doctor.cannot_start(found, "KServe's controller has not taken it up")
        for condition in conditions or ():
            if condition.get("reason") in _NO_POD:
                said = condition.get("message") or condition["reason"]
                return self._doctor.cannot_start(found, said)
        return None

    def _wait_until_gone(self, found: Object) -> None:
        def is_gone() -> bool:
            now = self._cluster.get(_KIND, found["metadata"]["name"])
            same = now and now["metadata"]["uid"] == found["metadata"]["uid"]
            return not same and not self._holds_gpus(found)

        self._wait(found, is_gone)

    def _wait(self, found: Object, is_over: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _GONE_SECONDS
        while not is_over():
            if time.monotonic() > deadline:
                raise TransientError(
                    "service_not_stopped",
                    f"The InferenceService {found['metadata']['name']} was told to go "
                    f"{_GONE_SECONDS} s ago, and has not.",
                    "The operator should check KServe's controller and the pods' node. Then run "
                    "this again.",
                )
            time.sleep(0.5)


def _epoch(found: Object) -> int:
    return int(found["metadata"]["labels"][EPOCH_LABEL])


def _annotation(found: Object, name: str) -> str | None:
    return dict[str, str](found["metadata"].get("annotations") or {}).get(name)


def _is_wanted(found: Object) -> bool:
    stopped = _annotation(found, STOP_ANNOTATION) == "true"
    return not (stopped or found["metadata"].get("deletionTimestamp"))


def _own_account(ended: Object | None) -> Failure | None:
    """The error that the service wrote as it stopped."""
    with suppress(ValueError):
        return TypeAdapter(Failure).validate_json((ended or {}).get("message") or "")
    return None


def _died(submission_id: str, reason: str) -> Failure:
    return TransientError(
        "service_died",
        f"The service of {submission_id} is not running: {reason}.",
        "Read its last lines in `audition logs`, then redeploy.",
    ).failure
