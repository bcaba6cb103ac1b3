"""Sizes and watches the Kubernetes Jobs in which a Prefect worker runs flows."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from audition.base.errors import Failure
from audition.base.polling import wait_until
from audition.checkpoint.recipe import Recipe
from audition.runtime import pods
from audition.runtime.cluster import Cluster, Kind, Object
from audition.runtime.job_template import CONTAINER, CONVERT_ACCOUNT, scratch_volume
from audition.runtime.launchers.indexed_job import RUN_LABEL
from audition.runtime.protocol import ActiveRun, ServiceFault, vanished
from audition.runtime.settings import ClusterSettings

# Room to spare, since a pod that outgrows its scratch is evicted.
_SPARE_SCRATCH_BYTES = 2_000_000_000
# A run can report its crash a moment before its pod's status says why.
_STATUS_SECONDS = 10
# For a worker that has taken a run up to make its Job.
_JOB_SECONDS = 300
FLOW_RUN_LABEL = "prefect.io/flow-run-id"


def job_variables(recipe: Recipe, settings: ClusterSettings) -> dict[str, Any]:
    """Size a conversion's pod. Scratch that is kept in memory counts towards its memory limit."""
    convert, is_model = settings.convert, recipe.role == "model"
    scratch = recipe.download_bytes + recipe.stored_bytes + _SPARE_SCRATCH_BYTES * recipe.quantizes
    if is_model:
        cpu, memory, gpus = convert.cpu, convert.memory_gb * 1e9, convert.gpus * recipe.quantizes
    else:  # Copied a shard at a time, which is in memory as tensors and again as bytes.
        shard = max(sum(map(recipe.scheme.stored_bytes, s.tensors)) for s in recipe.shards)
        cpu, memory, gpus = settings.flows.cpu, settings.flows.memory_gb * 1e9 + 2 * shard, 0
    if recipe.scheme.calibrated:  # GPTQ alone loads the whole model.
        memory += 2 * recipe.download_bytes
    volume, disk = scratch_volume(settings), 0
    if not settings.cache_claim:
        volume["emptyDir"] = {"sizeLimit": pods.quantity(1.1 * scratch + 2**26)}
        if is_model and scratch <= convert.max_memory_scratch_gb * 1e9:
            volume["emptyDir"]["medium"] = "Memory"
            memory += scratch
        else:
            disk = scratch
    return {
        "resources": pods.resources(cpu, memory, disk=disk, gpus=gpus),
        "given_gpus": pods.given_gpus(settings, gpus),
        "scratch_volume": volume,
        "service_account_name": CONVERT_ACCOUNT,
    }


class KubernetesJobs:
    def __init__(self, cluster: Cluster, settings: ClusterSettings) -> None:
        self._cluster, self._settings = cluster, settings
        self.shares_scratch = bool(settings.cache_claim)
        self._doctor = pods.PodDoctor(
            cluster,
            settings.pod_start_deadline_seconds,
            "The conversion's pod",
            "`convert` (for a reward model, `flows`)",
        )

    def variables(self, recipe: Recipe, deadline_seconds: float) -> dict[str, Any]:
        # Kubernetes keeps the deadline too, in case the deploy that started the run is gone.
        deadline = {"active_deadline_seconds": math.ceil(deadline_seconds) + 60}
        return job_variables(recipe, self._settings) | deadline

    def trouble(self, run_id: str, *, ended: bool = False) -> ServiceFault | None:
        def have_ended() -> bool:
            return not any(map(pods.is_running, self._find("pods", run_id)))

        if ended:
            wait_until(have_ended, every=0.5, seconds=_STATUS_SECONDS)
        found = self._find("pods", run_id)
        # Any of them: a run that is evicted is started again, and would be evicted again.
        troubles = filter(None, (self._doctor.examine(pod, CONTAINER) for pod in found))
        if trouble := max(troubles, key=lambda each: each.final, default=None):
            return trouble
        job = None if found else pods.newest(self._find("jobs", run_id))
        return self._doctor.warned(job) if job else None

    def recent_log(self, run_id: str) -> str:
        pod = pods.newest(self._find("pods", run_id))
        return self._cluster.log(pod["metadata"]["name"], CONTAINER) if pod else ""

    def delete(self, run_id: str) -> None:
        for job in self._find("jobs", run_id):
            self._cluster.delete("jobs", job)

    def dead_runs(self, runs: Sequence[ActiveRun]) -> dict[str, Failure]:
        jobs, found = self._by_run("jobs"), self._by_run("pods")
        deaths: dict[str, Failure] = {}
        for run in (each for each in runs if each.pooled):
            section = "`convert`" if run.deployment == "selftest" else "`flows`"
            doctor = replace(self._doctor, subject="The flow's pod", section=section)
            living = [pod for pod in found[run.run_id] if _may_be_running(pod)]
            active = list(filter(_is_active, jobs[run.run_id]))
            troubles = [doctor.examine(pod, CONTAINER) for pod in living]
            troubles += [] if living else map(doctor.warned, active)
            if not (living or active):
                if time.time() - run.since.timestamp() > (0 if run.started else _JOB_SECONDS):
                    deaths[run.run_id] = vanished("pod")
            elif not run.deployment.startswith("convert"):  # Its deploy watches it.
                deaths.update((run.run_id, t.failure) for t in troubles if t and t.final)
        return deaths

    def unfinished(self) -> Collection[str]:
        return [run for run, jobs in self._by_run("jobs").items() if any(map(_is_active, jobs))]

    def trainings(self, scratch: Path) -> Collection[str]:
        found = self._cluster.find("jobs", labels=RUN_LABEL)
        return [job["metadata"]["labels"][RUN_LABEL] for job in found]

    def _by_run(self, kind: Kind) -> defaultdict[str, list[Object]]:
        grouped = defaultdict(list)
        for found in self._cluster.find(kind, labels=FLOW_RUN_LABEL):
            grouped[found["metadata"]["labels"][FLOW_RUN_LABEL]].append(found)
        return grouped

    def _find(self, kind: Kind, run_id: str) -> list[Object]:
        return self._cluster.find(kind, labels=f"{FLOW_RUN_LABEL}={run_id}")


def _is_active(job: Object) -> bool:
    status = job.get("status", {})
    return not any(map(status.get, ("failed", "succeeded", "terminating", "conditions")))


def _may_be_running(pod: Object) -> bool:
    # A deleted pod whose node has died stays in view, past the time by which it had to end.
    must_end = pod["metadata"].get("deletionTimestamp")
    overdue = must_end and datetime.fromisoformat(must_end).timestamp() < time.time()
    return pods.is_running(pod) and not overdue
