"""What this machine and a cluster both offer: a place to run services and flow runs."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from audition.base.errors import Failure, TransientError
from audition.base.naming import ServiceId
from audition.checkpoint.recipe import Recipe
from audition.records import Placement
from audition.serving.spec import ServiceSpec
from audition.storage.prefetching import ComingArtifact


@dataclass(frozen=True)
class ServiceFault:
    """Why something is not running. Until it is `final`, it may pass: a node may be on its way."""

    failure: Failure
    final: bool = True


def not_started() -> ServiceFault:
    """Return the fault of a service that an upgrade or a restore has left to be started."""
    error = TransientError(
        "stack_stopped", "Its service has not been started here.", "Run `audition up`."
    )
    return ServiceFault(error.failure)


@dataclass(frozen=True)
class ListedService:
    """A service that a runtime has found, with the label of the installation that made it."""

    id: ServiceId
    installation: str
    created: datetime


@dataclass(frozen=True)
class ActiveRun:
    """A flow run that Prefect takes to be starting or at work."""

    run_id: str
    deployment: str
    started: bool
    since: datetime
    pooled: bool


@dataclass(frozen=True)
class HeadStart:
    """What is known of a service while its deploy's run still waits for a conversion."""

    run_id: str
    placement: Placement
    model: ComingArtifact
    reward: ComingArtifact | None
    seconds: float
    """After this long it ends by itself."""


class Runtime(Protocol):
    """Starts, watches and removes services."""

    def render(self, spec: ServiceSpec) -> dict[str, Any]:
        """Return what `create` will make, for people to read. It holds no secret."""

    def head_start(self, plan: HeadStart) -> AbstractContextManager[None]:
        """Ready a node for the service, without GPUs. `create` prefers it until the exit."""

    def create(self, spec: ServiceSpec) -> str:
        """Start the service in place of earlier epochs', unless it runs. Returns its address."""

    def trouble(self, service: ServiceId) -> ServiceFault | None:
        """Return why the service is not running, or None while it runs or is on its way."""

    def recent_log(self, service: ServiceId) -> str: ...

    def services(self) -> list[ListedService]: ...

    def delete(self, service: ServiceId) -> bool:
        """Remove the service and its earlier epochs, never a later one. Returns whether any went.

        When it returns, they have given up their GPUs.
        """


class Jobs(Protocol):
    """Watches the process or pod that carries a flow run, such as a conversion."""

    shares_scratch: bool
    """Whether a conversion downloads to the disk that its deploy sees, and so can check."""

    def variables(self, recipe: Recipe, deadline_seconds: float) -> dict[str, Any]:
        """Return the job variables for the run that converts this recipe."""

    def trouble(self, run_id: str, *, ended: bool = False) -> ServiceFault | None:
        """Return a fault that the run cannot report itself. `ended` says that it has crashed."""

    def recent_log(self, run_id: str) -> str: ...

    def delete(self, run_id: str) -> None: ...

    def dead_runs(self, runs: Sequence[ActiveRun]) -> dict[str, Failure]:
        """Return the runs that nothing is running, or ever will, each with the reason."""

    def unfinished(self) -> Collection[str]:
        """Return the ids of the runs that hold something which would outlast them."""

    def trainings(self, scratch: Path) -> Collection[str]:
        """Return the names of the fine-tunes that have a training job, or what is left of one."""


def vanished(what: str) -> Failure:
    """Return the failure of a run whose process or pod is gone."""
    fix = "Check the free memory, then start it again."
    return TransientError("run_crashed", f"The run's {what} is gone.", fix).failure
