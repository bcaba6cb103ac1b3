"""What the Kubernetes runtime needs of a cluster: one namespace's objects, as plain data."""

from typing import Any, Literal, Protocol

Kind = Literal["inferenceservices", "deployments", "jobs", "services", "pods", "events"]
Object = dict[str, Any]


class Cluster(Protocol):
    def get(self, kind: Kind, name: str) -> Object | None: ...

    def find(self, kind: Kind, labels: str = "", fields: str = "") -> list[Object]:
        """List the objects that match these label and field selectors."""

    def create(self, kind: Kind, body: Object, *, dry_run: bool = False) -> bool:
        """Create the object under strict validation. Returns False if its name is taken."""

    def delete(self, kind: Kind, found: Object) -> None:
        """Delete this very object and what it owns. It stays in view until all that is gone."""

    def log(self, pod: str, container: str, *, previous: bool = False) -> str:
        """Return the last lines, or nothing if the container has not run."""

    def diagnose(self, status: Object) -> tuple[str, str] | None:
        """Return the category and the detail of a pod's fault, as prefect-kubernetes has them."""
