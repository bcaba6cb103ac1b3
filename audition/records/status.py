"""What `status` says of an installation."""

from audition.base.errors import Problem
from audition.records.data import Data, html_table, human_bytes


class InstallationStatus(Data):
    """An installation at a glance. All is well if `problems` is empty."""

    ok: bool
    prefect_url: str | None
    gateway_url: str | None
    submissions: dict[str, int]
    """A count for each status."""
    parked: int = 0
    """How many of the deployed are parked."""
    stored_bytes: int
    """The size of the converted models. One that submissions share counts once."""
    problems: list[Problem]
    not_checked: list[str]
    """What could not be seen from where it was asked."""

    def rows(self) -> list[list[str]]:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.submissions.items() if count)
        rows = {
            "Prefect UI": self.prefect_url,
            "gateway": self.gateway_url,
            "submissions": (counts or "none")
            + (f" ({self.parked:,} parked)" if self.parked else ""),
            "stored": human_bytes(self.stored_bytes),
        }
        return [[label, value] for label, value in rows.items() if value]

    def _repr_html_(self) -> str:
        problems = ([each.code, f"{each.message} {each.fix}"] for each in self.problems)
        return html_table((), [*self.rows(), *problems])
