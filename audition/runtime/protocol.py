"""The runtime's side of the seam: where services and conversions run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from audition.base.errors import Failure, TransientError
from audition.base.naming import Purpose
from audition.checkpoint.recipe import Recipe
from audition.serving.spec import ServiceSpec


@dataclass(frozen=True)
class ServiceFault:
    """Why something is not running. Until it is `final`, it may pass: a node may be on its way."""

    failure: Failure
    final: bool = True


@dataclass(frozen=True)
class ListedService:
    submission_id: str
    epoch: int
    purpose: Purpose
    installation: str | None
    """None for one that an earlier release made."""
    created: datetime
    stopped: bool = False


@dataclass(frozen=True)
class ActiveRun:
    """A flow run that Prefect takes to be starting or at work."""

    run_id: str
    deployment: str
    started: bool
    since: datetime
    pooled: bool


class Runtime(Protocol):
    """A service is known by its submission, its epoch and its purpose."""

    def render(self, spec: ServiceSpec) -> dict[str, Any]:
        """What `create` will make, for people to read. It holds no secret."""

    def create(self, spec: ServiceSpec) -> str:
        """Start the service in place of earlier epochs', unless it runs. Returns its address."""

    def trouble(
        self, submission_id: str, epoch: int, purpose: Purpose = "chat"
    ) -> ServiceFault | None:
        """None while the service runs, or is on its way."""

    def recent_log(self, submission_id: str, epoch: int, purpose: Purpose = "chat") -> str: ...

    def services(self) -> list[ListedService]: ...

    def stop(self, submission_id: str, up_to_epoch: int) -> int:
        """As `delete`, but a trace of the service may stay, for operators to see."""

    def delete(self, submission_id: str, up_to_epoch: int, purpose: Purpose | None = None) -> int:
        """Remove the services of this and earlier epochs, never a later one's. Says how many.

        When it returns, they have given up their GPUs.
        """


class Jobs(Protocol):
    """What runs a conversion, or any other flow run. It is known by the run's id."""

    def refuse_without_room(self, recipes: Sequence[Recipe], scratch: Path) -> None: ...

    def variables(self, recipe: Recipe, deadline_seconds: float) -> dict[str, Any]:
        """The flow run's job variables."""

    def trouble(self, run_id: str, *, ended: bool = False) -> ServiceFault | None:
        """What the run cannot say itself. `ended` is for a run that has crashed."""

    def recent_log(self, run_id: str) -> str: ...

    def delete(self, run_id: str) -> None: ...

    def dead_runs(self, runs: Sequence[ActiveRun]) -> dict[str, Failure]:
        """Those that nothing is running, or ever will, and why."""

    def unfinished(self) -> Collection[str]:
        """The runs that hold something which would outlast them."""

    def trainings(self, scratch: Path) -> Collection[str]:
        """The fine-tunes that have a training job, or what is left of one."""


def vanished(what: str) -> Failure:
    fix = "Check the free memory, then start it again."
    return TransientError("run_crashed", f"The run's {what} is gone.", fix).failure
