"""Runs training as a Kubernetes Job, with a pod for each node."""

from collections.abc import Mapping

from audition.base.errors import TransientError
from audition.base.polling import wait_until
from audition.runtime import pods
from audition.runtime.cluster import Cluster, Kind, Object
from audition.runtime.launchers.indexed_job import (
    CONTAINER,
    RUN_LABEL,
    job_name,
    render_job,
    render_service,
)
from audition.runtime.launchers.protocol import ended, unavailable
from audition.runtime.protocol import ServiceFault
from audition.runtime.settings import ClusterSettings
from audition.submission.location import is_folder
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec

_KINDS: tuple[Kind, ...] = ("services", "jobs")
_GONE_SECONDS = 180
_MOST_LOGS = 3


class KubernetesLauncher:
    poll_seconds = 2.0

    def __init__(self, cluster: Cluster, settings: ClusterSettings) -> None:
        self._cluster, self._settings = cluster, settings
        self._doctor = pods.PodDoctor(
            cluster, settings.pod_start_deadline_seconds, "A training pod", "`training`", "resume"
        )

    def refuse(self, finetune: Finetune) -> None:
        for field in ("base_model", "output_dir"):
            if is_folder(getattr(finetune, field) or ""):
                raise unavailable(
                    f"`{field}` is a folder, which pods cannot see",
                    "Use a base on the Hub or in the store, and leave `output_dir` out.",
                )

    def start(self, spec: TrainingSpec, seconds: float, secrets: Mapping[str, str]) -> None:
        job = self._cluster.get("jobs", job_name(spec.run_id))
        if not job or _ending(job):
            self.stop(spec.run_id)
            self._cluster.create("jobs", render_job(spec, self._settings, seconds))
            job = self._cluster.get("jobs", job_name(spec.run_id))
        if job:
            self._cluster.create("services", render_service(job, self._settings))

    def trouble(self, run_id: str) -> ServiceFault | None:
        job = self._cluster.get("jobs", job_name(run_id))
        if not job:
            return ended("its Job was deleted")
        found = self._pods(run_id)
        troubles = [self._doctor.examine(pod, CONTAINER) for pod in found]
        if ending := _ending(job):
            troubles.append(ended(ending))
        elif len(found) < job["spec"]["completions"]:  # A quota may let only some of them in.
            troubles.append(self._doctor.warned(job))
        return max(filter(None, troubles), key=lambda each: each.final, default=None)

    def recent_log(self, run_id: str) -> str:
        failed_first = sorted(
            self._pods(run_id), key=lambda p: p["status"].get("phase") != "Failed"
        )
        names = [pod["metadata"]["name"] for pod in failed_first[:_MOST_LOGS]]
        logs = {name: self._cluster.log(name, CONTAINER) for name in names}
        return "\n".join(f"{name}: {lines}" for name, lines in logs.items() if lines)

    def stop(self, run_id: str) -> None:
        name = job_name(run_id)
        for kind in _KINDS:
            if found := self._cluster.get(kind, name):
                self._cluster.delete(kind, found)
        if not wait_until(lambda: self._is_gone(name), every=0.5, seconds=_GONE_SECONDS):
            raise TransientError(
                "service_not_stopped",
                f"The Job {name} was deleted {_GONE_SECONDS} s ago, and is still there.",
                "The operator should check its pods' nodes. Then resume.",
            )

    def clear(self, run_id: str) -> None:
        self.stop(run_id)

    def _is_gone(self, name: str) -> bool:
        return not any(self._cluster.get(kind, name) for kind in _KINDS)

    def _pods(self, run_id: str) -> list[Object]:
        return self._cluster.find("pods", labels=f"{RUN_LABEL}={run_id}")


def _ending(job: Object) -> str | None:
    """Say how the Job has ended or is ending, or return None while it runs."""
    if job["metadata"].get("deletionTimestamp"):
        return "its Job was deleted"
    status = job.get("status", {})
    if status.get("failed"):
        return "a pod has failed, or was deleted"
    for condition in status.get("conditions") or ():
        if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
            return f"its Job is {condition['type']} ({condition.get('reason')})"
    return None
