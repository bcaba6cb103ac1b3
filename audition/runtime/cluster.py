"""What the Kubernetes runtime needs of a cluster: one namespace's objects, as plain data."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

Kind = Literal["inferenceservices", "jobs", "services", "pods", "events"]
Object = dict[str, Any]


class Cluster(Protocol):
    def get(self, kind: Kind, name: str) -> Object | None: ...

    def find(self, kind: Kind, labels: str = "", fields: str = "") -> list[Object]:
        """By label and field selectors."""

    def create(self, kind: Kind, body: Object, *, dry_run: bool = False) -> bool:
        """Under strict validation. False if the name is taken."""

    def annotate(self, kind: Kind, found: Object, annotations: Mapping[str, str]) -> None:
        """Like `delete`, it leaves alone another object that has since been given the name."""

    def delete(self, kind: Kind, found: Object) -> None:
        """With what it owns. The object stays in view until all that is gone."""

    def log(self, pod: str, container: str, *, previous: bool = False) -> str:
        """The last lines, or nothing if the container has not run."""

    def diagnose(self, status: Object) -> tuple[str, str] | None:
        """The category and the detail of what is wrong with a pod, as prefect-kubernetes has it."""
