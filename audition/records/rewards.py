"""Reward models that the operator has named, and the result of training one for a channel."""

from datetime import datetime

from audition.base.errors import Failure
from audition.records.data import Data, html_table

# A run of `improve` has no row in the registry: a client reads this from its flow run.
IMPROVEMENT_ARTIFACT = "improve"


class HouseReward(Data):
    """One version of a named reward model. Anyone may submit with `reward_repo: house:NAME`."""

    name: str
    version: str
    """`v1`, `v2` and so on. `reward_revision` can ask for one."""
    location: str
    commits: dict[str, str]
    """For a Hub repo, the commit that it had when it was named."""
    timestamp: datetime


class Improvement(Data):
    """A run of `improve`. An accuracy is the share of held-out users' pairs ranked right."""

    channel: str
    flow_run_id: str
    is_over: bool = False
    progress: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    error: Failure | None = None
    pairs: int | None = None
    users: int | None = None
    held_out_pairs: int | None = None
    accuracy_before: float | None = None
    """That of the champion's reward model. With none, it is a coin's: 0.5."""
    accuracy_after: float | None = None
    p_value: float | None = None
    """The p-value for the new reward model being no better."""
    reward_repo: str | None = None
    submission_id: str | None = None
    """The challenger. None if nothing was deployed."""
    reason: str | None = None
    """Why nothing was deployed."""

    def rows(self) -> list[tuple[str, str]]:
        accuracies = self.accuracy_after is not None and (
            f"{self.accuracy_before:.1%} to {self.accuracy_after:.1%}, "
            f"on {self.held_out_pairs:,} pairs (p = {self.p_value:.2g})"
        )
        users = "1 user" if self.users == 1 else f"{self.users or 0:,} users"
        rows = {
            "channel": self.channel,
            "flow run": self.flow_run_id,
            "pairs": self.pairs is not None and f"{self.pairs:,}, from {users}",
            "held-out accuracy": accuracies,
            "reward model": self.reward_repo,
            "challenger": self.submission_id,
            "nothing deployed": self.reason,
        }
        return [(label, value) for label, value in rows.items() if value]

    def _repr_html_(self) -> str:
        return html_table((), self.rows())
