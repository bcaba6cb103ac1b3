"""The runtime's side of the seam. A service is known by its submission and its epoch."""

from typing import Protocol

from audition.errors import Failure
from audition.serving.spec import ServiceSpec


class Runtime(Protocol):
    def create(self, spec: ServiceSpec) -> str:
        """Start the service, unless it is running already, and return its endpoint."""

    def failure(self, submission_id: str, epoch: int) -> Failure | None:
        """Why the service is not running, or None if it is."""

    def recent_log(self, submission_id: str, epoch: int) -> str: ...

    def delete(self, submission_id: str, up_to_epoch: int) -> int:
        """Remove the services of this and earlier epochs, never a later one's. Says how many."""
