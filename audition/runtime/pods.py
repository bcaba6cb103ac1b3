"""What Audition's pods share, and why one is not running."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from audition.base.errors import AuditionError, PlatformError, RefusedError, TransientError
from audition.runtime.cluster import Cluster, Object
from audition.runtime.protocol import ServiceFault
from audition.runtime.settings import GPU_RESOURCE, READ_ONLY_SECRET, ClusterSettings

# The images' user.
USER_ID = 10001
POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": USER_ID,
    "runAsGroup": USER_ID,
    "fsGroup": USER_ID,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}
CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# torch looks its user's name up, and several libraries write under HOME.
ENVIRONMENT = {"HOME": "/tmp", "USER": "audition", "DO_NOT_TRACK": "1"}

_MAX_SPEC_BYTES = 120_000  # Linux takes 128 KiB in one variable.
_NOT_YOURS = "The submission is not at fault."
_CANNOT_START = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_BLOCKING_EVENTS = ("FailedCreate", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_PROGRESS_EVENTS = ("SuccessfulCreate", "SuccessfulAttachVolume", "Pulling", "Pulled", "Created")


def quantity(size: float) -> str:
    return f"{math.ceil(size / 2**20)}Mi"


def cores(count: float) -> str:
    return f"{math.ceil(count * 1000)}m"


def resources(cpu: float, memory: float, *, disk: float = 0, gpus: int = 0) -> dict[str, Any]:
    """Return a container's resources, from sizes in bytes. A limit on CPU would only throttle."""
    limits = {"memory": quantity(memory), **({GPU_RESOURCE: str(gpus)} if gpus else {})}
    requests = {"cpu": cores(cpu), **limits}
    if disk:
        requests["ephemeral-storage"] = quantity(disk)
    return {"requests": requests, "limits": limits}


def runtime_class(settings: ClusterSettings, gpus: int) -> dict[str, str]:
    """Return the field, if any, without which a pod would not see its GPUs."""
    name = settings.runtime_class_name
    return {"runtimeClassName": name} if name and gpus else {}


def given_gpus(settings: ClusterSettings, gpus: int) -> str:
    """Return how many GPUs a pod must find, or fail, as the value of a variable."""
    return str(0 if settings.simulated_gpus else gpus)


def variables(values: dict[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def escaped_json(spec: BaseModel) -> str:
    """Return the spec as JSON in which nothing is expanded.

    A submitter writes the templates, and Kubernetes would replace `$(AWS_SECRET_ACCESS_KEY)` in one
    with the key. KServe reads `{{` in some containers as a Go template.
    """
    text = spec.model_dump_json().replace("$", r"\u0024").replace("{{", r"\u007b\u007b")
    if len(text.encode()) > _MAX_SPEC_BYTES:
        raise RefusedError(
            "too_large",
            f"The templates and stopping words come to more than {_MAX_SPEC_BYTES:,} bytes.",
            "Shorten them.",
        )
    return text


def age(found: Object) -> float:
    created = datetime.fromisoformat(found["metadata"]["creationTimestamp"])
    return (datetime.now(UTC) - created).total_seconds()


def newest(objects: Iterable[Object]) -> Object | None:
    return min(objects, key=age, default=None)


def is_running(pod: Object) -> bool:
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def last_exit(pod: Object, container: str) -> tuple[Object | None, int]:
    """Return how the container ended, unless it is running again, and its count of restarts."""
    for status in pod["status"].get("containerStatuses") or ():
        if status["name"] == container and "running" not in status["state"]:
            ended = status["state"].get("terminated") or status["lastState"].get("terminated")
            return ended, status["restartCount"]
    return None, 0


def previous_exit(pod: Object, container: str) -> Object | None:
    statuses = (s for s in pod["status"].get("containerStatuses") or () if s["name"] == container)
    return next((status["lastState"].get("terminated") for status in statuses), None)


@dataclass(frozen=True)
class PodDoctor:
    """Finds why a pod is not running, and words it with a remedy."""

    cluster: Cluster
    start_deadline_seconds: float
    subject: str
    """The words that start each message, such as "The conversion's pod"."""
    section: str
    """The section of the set-up file where the operator would mend it."""
    again: str = "redeploy"

    def examine(self, pod: Object, container: str) -> ServiceFault | None:
        """Return what the platform has done to the pod, leaving its program's own errors aside."""
        status = pod["status"]
        category, detail = self.cluster.diagnose(status) or ("", "")
        ended, _ = last_exit(pod, container)
        if status.get("reason") == "Evicted" or category == "Evicted":
            return ServiceFault(self._evicted(status.get("message") or detail).failure)
        if category == "OOMKilled" or (ended or {}).get("reason") == "OOMKilled":
            return ServiceFault(self._out_of_memory(pod, container).failure)
        if category.startswith("Unschedulable"):
            return self._held_up(pod, self._unschedulable(pod, container, detail))
        states = (
            each["state"].get("waiting") or {} for each in status.get("containerStatuses", ())
        )
        waiting = next(filter(None, states), {})
        if category == "ImagePullError" or waiting.get("reason") == "InvalidImageName":
            return self._held_up(pod, self._no_image(pod, container, waiting.get("message", "")))
        if waiting.get("reason") in _CANNOT_START:
            return self.cannot_start(pod, waiting.get("message", ""))
        if waiting.get("reason") == "ContainerCreating":  # A volume that does not mount, say.
            return self.warned(pod)
        return None

    def events(self, found: Object) -> list[Object]:
        return self.cluster.find("events", fields=f"involvedObject.uid={found['metadata']['uid']}")

    def warned(self, found: Object) -> ServiceFault | None:
        """Return the warning that holds up a pod, or a Job's pods, unless it has got on since."""
        reasons = _BLOCKING_EVENTS + _PROGRESS_EVENTS
        # Times are in seconds. In a tie progress wins, since a warning that holds is repeated.
        latest = max(
            (each for each in self.events(found) if each.get("reason") in reasons),
            key=lambda each: (_last_seen(each), each["reason"] in _PROGRESS_EVENTS),
            default=None,
        )
        if latest and latest["reason"] in _BLOCKING_EVENTS:
            return self.cannot_start(found, latest["message"])
        return None

    def cannot_start(self, found: Object, reason: str) -> ServiceFault:
        remedy = (
            "create that Secret, with keys that can only read the bucket "
            "(docs/how-to/kubernetes.md has their policy)"
            if READ_ONLY_SECRET in reason
            else "mend what the message names, such as a Secret, a volume or a quota"
        )
        error = PlatformError(
            "pod_not_started",
            f"{self.subject} cannot start: {reason.rstrip('.')}.",
            f"{_NOT_YOURS} The operator should {remedy}. Then {self.again}.",
        )
        return self._held_up(found, error)

    def _held_up(self, found: Object, error: AuditionError) -> ServiceFault:
        if age(found) <= (limit := self.start_deadline_seconds):
            return ServiceFault(error.failure, final=False)
        message = f"{error.message} It has waited past its deadline of {limit:g} s."
        return ServiceFault(PlatformError(error.code, message, error.fix).failure)

    def _unschedulable(self, pod: Object, container: str, detail: str) -> AuditionError:
        requests = _container(pod, container)["resources"].get("requests", {})
        asked = ", ".join(f"{name} {amount}" for name, amount in requests.items())
        return PlatformError(
            "pod_unschedulable",
            f"{self.subject} asks for {asked}. {detail.split(' preemption:')[0]}",
            f"{_NOT_YOURS} The operator should add or free such a node, or change the resources, "
            f"selector or tolerations of {self.section}. Then {self.again}.",
        )

    def _no_image(self, pod: Object, container: str, detail: str) -> AuditionError:
        return PlatformError(
            "image_pull_failed",
            f"{self.subject} cannot pull {_container(pod, container)['image']}: {detail[:400]}.",
            f"{_NOT_YOURS} The operator should check the image of {self.section}, that it was "
            f"pushed, and `image_pull_secrets`. Then {self.again}.",
        )

    def _out_of_memory(self, pod: Object, container: str) -> AuditionError:
        limit = _container(pod, container)["resources"].get("limits", {}).get("memory", "the node")
        return PlatformError(
            "out_of_memory",
            f"{self.subject} was killed for using more memory than {limit}.",
            f"{_NOT_YOURS} The operator should raise memory_gb of {self.section}. "
            f"Then {self.again}.",
        )

    def _evicted(self, detail: str) -> AuditionError:
        return TransientError(
            "pod_evicted",
            f"{self.subject} was evicted. {detail}".strip(),
            f"{_NOT_YOURS} The operator should check the node's memory and disk. "
            f"Then {self.again}.",
        )


def _last_seen(event: Object) -> datetime:
    """Return when an Event last happened. One that repeats keeps the time of its creation."""
    repeated = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp")
    return datetime.fromisoformat(repeated or event["metadata"]["creationTimestamp"])


def _container(pod: Object, name: str) -> Object:
    containers: list[Object] = pod["spec"]["containers"]
    return next(each for each in containers if each["name"] == name)
