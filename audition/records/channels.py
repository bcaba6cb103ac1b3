"""A channel: its members, its history, and how they have fared with its users."""

from datetime import datetime
from typing import Literal

from audition.records.data import Data, html_table

ChangeKind = Literal["set", "promoted", "rolled_back", "deleted"]
FeedbackKind = Literal["up", "down", "retry", "continue", "edit"]


class Member(Data):
    submission_id: str
    weight: float
    """Its share of the replies is this, over the sum of the members' weights."""


class Lineup(Data):
    """Who answers for a channel, and by what rules."""

    members: list[Member]
    fallback: str | None = None
    """It is asked only when no member answers."""
    sticky: bool = False
    """Whether each user keeps one member."""
    auto_promote: bool = False
    """Whether a proven challenger replaces the champion, and a failing champion is rolled back."""
    keep_chats: bool = False
    """Whether conversations are stored, for `improve` to train on."""

    @property
    def champion(self) -> str:
        """The heaviest member, or the first of those that weigh the same."""
        return max(self.members, key=lambda each: each.weight).submission_id

    @property
    def submission_ids(self) -> list[str]:
        """The members, and then the fallback."""
        return [*(each.submission_id for each in self.members), *filter(None, [self.fallback])]

    def options(self) -> list[str]:
        """Write all but the members as `channel set` takes it."""
        options = {
            f"--fallback {self.fallback}": self.fallback,
            "--sticky": self.sticky,
            "--auto-promote": self.auto_promote,
            "--keep-chats": self.keep_chats,
        }
        return [option for option, is_given in options.items() if is_given]

    def in_words(self) -> str:
        members = (f"{each.submission_id}={each.weight:g}" for each in self.members)
        return " ".join([*members, *self.options()])


class Lead(Data):
    """What the votes say of a challenger against a champion. Gaps are in Elo points."""

    champion: str
    challenger: str
    points: float
    standard_error: float
    battles: float
    """The challenger's effective battles, against any model."""
    p_value: float
    """The p-value for being no better. It allows for every look, past and to come."""
    limit: float
    """This challenger's part of `retirement.error_rate`. At or below it, it is proven."""

    @property
    def is_proven(self) -> bool:
        return self.p_value <= self.limit

    def in_words(self) -> str:
        verb = "trails" if self.points < 0 else "leads"
        return (
            f"{self.challenger} {verb} {self.champion} by {abs(self.points):.0f} points after "
            f"{self.battles:,.0f} battles (p = {self.p_value:.2g}, and proof is {self.limit:.2g})"
        )


class Promotion(Data):
    channel: str
    evidence: Lead


class Faults(Data):
    """A champion's recent requests, and those that it failed and another model answered."""

    champion: str
    requests: int
    failed: int
    seconds: float
    """From the first of those failures to the last."""


class ChannelChange(Data):
    kind: ChangeKind
    timestamp: datetime
    actor: str
    reason: str
    lineup: Lineup | None
    """What the channel became. None if it was deleted."""
    evidence: Lead | Faults | None = None


class Measured(Data):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def in_words(self, form: str) -> str:
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


class Traffic(Data):
    """How one model has fared in a channel. A figure is None until there is something to count."""

    submission_id: str
    replies: int
    failures: int
    """The requests that it did not answer, whether or not another model did."""
    share: Measured | None
    """Its part of the channel's replies."""
    error_rate: Measured | None
    median_seconds: Measured | None
    p95_seconds: Measured | None
    feedback_counts: dict[FeedbackKind, int]
    feedback_rates: dict[FeedbackKind, Measured]
    """The share of its replies that got each kind, with each user's influence capped."""

    def cells(self) -> dict[str, str]:
        figures: dict[str, tuple[Measured | None, str]] = {
            "share": (self.share, ".1%"),
            "errors": (self.error_rate, ".1%"),
            "median seconds": (self.median_seconds, ".2f"),
            "p95 seconds": (self.p95_seconds, ".2f"),
            **{str(kind): (rate, ".1%") for kind, rate in self.feedback_rates.items()},
        }
        shown = {name: figure.in_words(form) for name, (figure, form) in figures.items() if figure}
        return {"replies": f"{self.replies:,}", **shown}


class Channel(Lineup):
    """A stable name for an app to chat with."""

    name: str
    history: list[ChannelChange]
    """Oldest first."""
    traffic: list[Traffic] = []  # noqa: RUF012 (pydantic copies defaults)
    """Of the members, the fallback, and any that have left. Only `channel show` fills it in."""

    def rows(self) -> list[list[str]]:
        """Return the traffic as text, with a column for each model."""
        roles = {each.submission_id: f"weight {each.weight:g}" for each in self.members}
        roles[self.fallback or ""] = "fallback"
        columns = [
            {"model": each.submission_id, "role": roles.get(each.submission_id, "has left")}
            | each.cells()
            for each in self.traffic
        ]
        labels = dict.fromkeys(label for column in columns for label in column)
        return [[label, *(column.get(label, "") for column in columns)] for label in labels]

    def _repr_html_(self) -> str:
        return html_table((self.name, self.in_words()), ()) + html_table((), self.rows())


class Feedback(Data):
    reply_id: str
    kind: FeedbackKind
    is_new: bool
    """False if the reply had this kind already. It still counts once."""
