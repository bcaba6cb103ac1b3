"""A service, as a submission's record names it and as `services` lists it."""

from datetime import datetime
from typing import Literal

from audition.records.data import Data, html_table

ServiceState = Literal["starting", "running", "unhealthy", "parked"]


class ServiceSummary(Data):
    """The service that answers for a submission."""

    id: str
    state: ServiceState


class Service(ServiceSummary):
    """One engine, with every submission that it answers for."""

    submissions: list[str]
    since: datetime
    """When it entered this state."""
    gpus: int
    """What it counts for in the GPU budget, unless it is parked."""
    is_profiler: bool


class Services(list[Service]):
    """A list that shows as a table in a notebook."""

    def rows(self) -> list[list[str]]:
        return [
            ["service", "state", "since", "submissions"],
            *([s.id, s.state, f"{s.since:%F %T %Z}", " ".join(s.submissions)] for s in self),
        ]

    def _repr_html_(self) -> str:
        header, *rows = self.rows()
        return html_table(header, rows)
