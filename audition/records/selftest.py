"""What `selftest` finds."""

from typing import Literal

from audition.base.errors import AuditionError
from audition.records.data import Data, html_table, human_bytes
from audition.records.upkeep import Finding

Device = Literal["cpu", "cuda"]


class SelftestCheck(Data):
    name: str
    ok: bool
    seconds: float
    detail: str
    """What was compared and how close it came, or why the check failed."""
    peak_bytes: int | None = None
    """The most that torch held on the card or, on a CPU, the process's resident memory."""
    code: str | None = None
    fix: str | None = None

    @classmethod
    def failed(
        cls, name: str, error: AuditionError, seconds: float, peak_bytes: int | None = None
    ) -> "SelftestCheck":
        return cls(
            name=name,
            ok=False,
            seconds=seconds,
            detail=error.message,
            peak_bytes=peak_bytes,
            code=error.code,
            fix=error.fix,
        )

    def finding(self) -> Finding:
        part = f"selftest: {self.name}"
        return Finding(part=part, ok=self.ok, message=self.detail, code=self.code, fix=self.fix)

    def row(self) -> list[str]:
        peak = "" if self.peak_bytes is None else human_bytes(self.peak_bytes)
        return [
            "ok" if self.ok else "FAILED",
            self.name,
            f"{self.seconds:.1f} s",
            peak,
            self.detail,
        ]


class SelftestReport(Data):
    ok: bool
    device: Device
    checks: list[SelftestCheck]

    def _repr_html_(self) -> str:
        rows = ([*each.row(), each.fix or ""] for each in self.checks)
        return html_table(("", "check", "time", "peak memory", "found", "fix"), rows)
