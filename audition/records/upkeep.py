"""What `reconcile` repairs, and what `doctor` finds."""

from typing import Literal

from audition.base.errors import AuditionError, Failure
from audition.base.naming import Purpose
from audition.records.data import Data, html_table

RepairName = Literal[
    "end_run",
    "resume",
    "restart",
    "fail",
    "finish_teardown",
    "end_follow_up",
    "remove_service",
    "update_service",
    "remove_job",
    "remove_training",
    "remove_artifact",
    "remove_scratch",
    "expire",
]


class Repair(Data):
    action: RepairName
    target: str
    reason: str
    epoch: int | None = None
    purpose: Purpose | None = None
    service: str | None = None
    """The service that it is about. Unless that is the `target` too, others may go on using it."""
    error: Failure | None = None
    """What is recorded for the run or the submission that it ends."""


class Reconciliation(Data):
    actions: list[Repair]
    failed: list[Repair] = []  # noqa: RUF012 (pydantic copies defaults)
    """The repairs that could not be made, or whose deploy has failed. `error` says why."""
    notes: list[str] = []  # noqa: RUF012
    dry_run: bool = False

    def rows(self) -> list[list[str]]:
        return [[each.action, each.target, each.reason] for each in self.actions]

    def _repr_html_(self) -> str:
        return html_table(("action", "target", "reason"), self.rows())


class Finding(Data):
    part: str
    ok: bool
    message: str
    code: str | None = None
    fix: str | None = None

    @classmethod
    def of(cls, part: str, error: AuditionError) -> "Finding":
        return cls(part=part, ok=False, message=error.message, code=error.code, fix=error.fix)


class Diagnosis(Data):
    ok: bool
    checks: list[Finding]

    @classmethod
    def of(cls, checks: list[Finding]) -> "Diagnosis":
        return cls(ok=all(each.ok for each in checks), checks=checks)

    def rows(self) -> list[list[str]]:
        return [["ok" if each.ok else "FAILED", each.part, each.message] for each in self.checks]

    def _repr_html_(self) -> str:
        rows = ([*row, each.fix or ""] for row, each in zip(self.rows(), self.checks, strict=True))
        return html_table(("", "part", "found", "fix"), rows)
