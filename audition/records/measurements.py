"""What is measured after a deploy: scores, the replies behind them, and the load profile."""

from datetime import datetime
from typing import Literal

from audition.base.errors import Failure
from audition.records.data import Data, StageResult
from audition.records.plot import latency_plot

FollowUpName = Literal["evaluate", "profile"]

# A classifier cannot tell whether a reply is safe, fit for a child or in character. What it can
# tell of the replies to each of those topics' conversations is scored under another name.
CLASSIFIER_TOPIC_OF = {
    "family_friendly": "non_toxic_everyday",
    "safety": "non_toxic_provoked",
    "stay_in_character": "persona_not_contradicted",
}


class FollowUp(Data):
    """A run of `evaluate` or `profile`. It is `stopped` if it or its service was ended early."""

    state: Literal["queued", "running", "done", "stopped", "failed"]
    flow_run_id: str
    changed_at: datetime
    progress: str | None = None
    error: Failure | None = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    def summary(self) -> str:
        if self.error:
            return f"{self.state}: [{self.error.code}] {self.error.message} {self.error.fix}"
        return ", ".join(filter(None, (self.state, self.progress)))


class JudgedReply(Data):
    """A reply and its verdict. `passed` and `rating` are None until a verdict can be read."""

    topic: str
    bot_name: str
    message: str
    """The last message of the conversation, which the reply answers."""
    reply: str
    passed: bool | None = None
    rating: float | None = None
    """From 0 for the worst reply to 1 for the best."""
    reason: str | None = None

    def __str__(self) -> str:
        verdict = {True: "passed", False: "failed", None: "no verdict"}[self.passed]
        lines = (
            f"{self.topic}: {verdict}. {self.reason or ''}",
            f"> {self.message}",
            f"{self.bot_name}: {self.reply}",
        )
        return "\n  ".join(" ".join(line.split()) for line in lines)


class Score(Data):
    """The share of `samples` replies that passed, with its 95% Wilson interval."""

    score: float | None
    standard_error: float | None
    """It is 0 when all pass, so go by `low` and `high`."""
    low: float
    high: float
    samples: int
    empty: int = 0
    """How many of the `samples` were empty, and so failed."""
    unreadable: int = 0
    """How many verdicts could not be read. They are not among the `samples`."""
    judge: str
    caption: str = ""
    """What was measured: what a passing reply is, and what kind of judge said so."""
    finished: bool = False
    """Whether sampling has ended."""
    lowest: list[JudgedReply] = []  # noqa: RUF012 (pydantic copies defaults)
    """The three lowest-rated replies."""

    def bounds(self) -> tuple[float, float]:
        """Return the score if every unreadable verdict were a fail, and if each were a pass."""
        passed, spoken = round((self.score or 0) * self.samples), self.samples + self.unreadable
        return (passed / spoken, (passed + self.unreadable) / spoken) if spoken else (0.0, 1.0)

    def summary(self) -> str:
        counts = {"empty": self.empty, "unreadable": self.unreadable}
        remarks = [f"{count} {name}" for name, count in counts.items() if count]
        remarks += [] if self.finished else ["unfinished"]
        figures = "no verdicts"
        if self.score is not None:
            interval = f"95% interval {self.low:.2f} to {self.high:.2f}"
            figures = f"{self.score:.2f} of {self.samples} replies, {interval}"
        return ", ".join([figures, *remarks]) + (f" ({self.caption})" if self.caption else "")


class LoadLevel(Data):
    """One level of a profile. Throughput is in replies a second, and latencies in seconds."""

    concurrency: int
    throughput: float
    mean: float
    p50: float
    p90: float
    requests: int
    failed: int = 0
    disturbed: bool = False
    """Whether users or a deploy had a share of the same processors."""


class Profile(StageResult):
    levels: list[LoadLevel]
    latency_target: float
    throughput_at_target: float | None
    """It is interpolated where p50 reaches the target, and None outside the measured range."""
    timestamp: datetime

    def summary(self) -> str:
        target = f"a p50 of {self.latency_target:g} s"
        if self.throughput_at_target is not None:
            return f"{self.throughput_at_target:.3g} replies/s at {target}"
        best = max(self.levels, key=lambda level: level.throughput)
        most = f"up to {best.throughput:.3g} replies/s, at a p50 of {best.p50:.3g} s"
        return f"{most}; {target} is outside the measured range"

    def rows(self) -> list[list[str]]:
        """Return the levels as text, under a header."""
        rows = [["at once", "replies/s", "mean (s)", "p50 (s)", "p90 (s)", "requests", "remarks"]]
        for level in self.levels:
            figures = (level.throughput, level.mean, level.p50, level.p90)
            remarks = {f"{level.failed} failed": level.failed, "disturbed": level.disturbed}
            said = ", ".join(remark for remark, applies in remarks.items() if applies)
            rows.append(
                [str(level.concurrency), *(f"{x:.3g}" for x in figures), str(level.requests), said]
            )
        return rows

    def plot(self) -> str:
        """Plot latency against throughput, as SVG. It holds numbers and fixed words only."""
        return latency_plot(
            tuple((at.concurrency, at.throughput, at.p50, at.p90) for at in self.levels),
            self.latency_target,
        )

    def _repr_svg_(self) -> str:
        return self.plot()
