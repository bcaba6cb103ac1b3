"""The launchers' protocol, and what they share."""

import os
from collections.abc import Mapping
from typing import Protocol

from audition.base.errors import RefusedError, TransientError
from audition.runtime.protocol import ServiceFault
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec

TORCHRUN = "audition.runtime.torchrun"

# The scheduler took the nodes back from a job that was well. That is no failure of the job's.
INTERRUPTIONS = ("job_time_limit", "job_preempted")
ENDED_FROM_OUTSIDE = (*INTERRUPTIONS, "job_node_failed", "cancelled")


class Launcher(Protocol):
    """Runs training jobs. A job is known by its spec's `run_id`, which is a DNS label."""

    @property
    def poll_seconds(self) -> float: ...

    def refuse(self, finetune: Finetune) -> None:
        """Raise RefusedError if this launcher could not run the fine-tune."""

    def start(self, spec: TrainingSpec, seconds: float, secrets: Mapping[str, str]) -> None:
        """Start every node, unless they are running. `seconds` is how long they may take.

        `secrets` are variables for a job that inherits this process's. A pod has its own.
        """

    def trouble(self, run_id: str) -> ServiceFault | None:
        """Return None while the job runs, and a final fault once it has ended, even if well."""

    def recent_log(self, run_id: str) -> str: ...

    def stop(self, run_id: str) -> None:
        """Stop the job, and wait until nothing of it is running."""

    def clear(self, run_id: str) -> None:
        """Stop the job, and delete its scratch, which the next attempt would have used."""


def ended(how: str) -> ServiceFault:
    error = TransientError(
        "training_died",
        f"The training job ended without a result: {how}.",
        "Read its last lines in the run's log. A rank that is killed has usually run out of "
        "memory: lower `optimizer.batch_size` or `max_length`.",
    )
    return ServiceFault(error.failure)


def unavailable(reason: str, fix: str) -> RefusedError:
    return RefusedError("launcher_unavailable", f"The job cannot be launched: {reason}.", fix)


def inherited(secrets: Mapping[str, str]) -> dict[str, str]:
    """Return this process's variables and `secrets`, less the credentials that no job needs."""
    withheld = ("PREFECT_", "AUDITION_DATABASE_URL", "AUDITION_API_KEY")
    return {k: v for k, v in os.environ.items() if not k.startswith(withheld)} | dict(secrets)
