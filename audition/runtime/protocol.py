"""The runtime's side of the seam: where services and conversions run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from audition.checkpoint.recipe import Recipe
from audition.errors import Failure
from audition.naming import Purpose
from audition.serving.spec import ServiceSpec


@dataclass(frozen=True)
class Trouble:
    """Why something is not running. Until it is `final`, it may pass: a node may be on its way."""

    failure: Failure
    final: bool = True


class Runtime(Protocol):
    """A service is known by its submission, its epoch and its purpose."""

    def render(self, spec: ServiceSpec) -> dict[str, Any]:
        """What `create` will make, for people to read. It holds no secret."""

    def create(self, spec: ServiceSpec) -> str:
        """Start the service in place of earlier epochs', unless it runs. Returns its endpoint."""

    def trouble(self, submission_id: str, epoch: int, purpose: Purpose = "chat") -> Trouble | None:
        """None while the service runs, or is on its way."""

    def recent_log(self, submission_id: str, epoch: int, purpose: Purpose = "chat") -> str: ...

    def stop(self, submission_id: str, up_to_epoch: int) -> int:
        """As `delete`, but a trace of the service may stay, for operators to see."""

    def delete(self, submission_id: str, up_to_epoch: int, purpose: Purpose | None = None) -> int:
        """Remove the services of this and earlier epochs, never a later one's. Says how many.

        When it returns, they have given up their GPUs.
        """


class Jobs(Protocol):
    """What runs a conversion, which is known by its flow run's id."""

    def refuse_without_room(self, recipes: Sequence[Recipe], scratch: Path) -> None: ...

    def variables(self, recipe: Recipe, deadline_seconds: float) -> dict[str, Any]:
        """The flow run's job variables."""

    def trouble(self, run_id: str, *, ended: bool = False) -> Trouble | None:
        """What the run cannot say itself. `ended` is for a run that has crashed."""

    def recent_log(self, run_id: str) -> str: ...

    def delete(self, run_id: str) -> None: ...
