"""What comes of users' votes: battles, the leaderboard, and decisions to retire a model."""

import csv
import html
import io
from datetime import datetime
from typing import Any, Literal

from audition.inputs.formulas import escape_formula
from audition.records.channels import Promotion
from audition.records.data import Data, html_table
from audition.records.labels import LABELS, labels, without_empty_labels
from audition.records.measurements import Score
from audition.records.submission import Status
from audition.records.vote_files import votes_in_words

Winner = Literal["a", "b", "tie"]
Rule = Literal["below_bar", "quota", "capacity", "grace_period"]


class Battle(Data):
    """Two replies to one request. Their models are anonymous until the vote."""

    battle_id: str
    reply_a: str
    reply_b: str
    model_a: str | None = None
    model_b: str | None = None
    winner: Winner | None = None


class Standing(Data):
    """A model's rating, with its 95% interval. The figures are None until its first battle."""

    submission_id: str
    model_name: str
    status: Status | None = None
    """None for a model that is only in imported votes."""
    rating: float | None = None
    rating_low: float | None = None
    rating_high: float | None = None
    num_battles: int = 0
    effective_battles: float = 0
    """What the battles count for, once each voter's influence is capped."""
    voters: int = 0
    """How many named voters its battles had."""
    unnamed_battles: int = 0
    """The battles whose votes name no voter. Each is taken for a different person's."""
    styled_battles: int | None = None
    """Under style control, the battles whose replies' style is known. Otherwise None."""
    win_ratio: float | None = None
    """A tie counts as half a win."""
    wins: int = 0
    losses: int = 0
    ties: int = 0
    group: int | None = None
    """Ratings compare only within a group: the models that battles link. 1 is the largest."""
    scores: dict[str, Score] = {}  # noqa: RUF012 (pydantic copies defaults)
    changed_settings: dict[str, Any] = {}  # noqa: RUF012
    """Those that are not the defaults. Only the model's developer and admins get them."""


class Standings(list[Standing]):
    """A list that shows as a table in a notebook."""

    def topics(self) -> list[str]:
        return sorted({topic for standing in self for topic in standing.scores})

    def notes(self) -> list[str]:
        """Say what a reader must know to trust these ratings."""
        alone = sum(each.voters == 1 and not each.unnamed_battles for each in self)
        capped = sum(each.effective_battles < each.num_battles / 2 for each in self)
        unnamed = sum(each.unnamed_battles for each in self) // 2
        controlled = any(each.styled_battles is not None for each in self)
        plain = sum(each.num_battles - (each.styled_battles or 0) for each in self) // 2
        notes = {
            f"{votes_in_words(unnamed, 'names', 'name')} no voter, so one person could have cast "
            "them all: they are not capped, and the intervals may be too narrow. The operator's "
            "`trust_unnamed_votes` decides whether they can retire a model.": unnamed,
            f"{_models_have(alone)} only one voter, so the rating is that person's taste. The "
            "operator's `min_voters` decides whether that can retire a model.": alone,
            f"{_models_have(capped)} most votes from a few voters, whose influence is capped. "
            "More voters will make those ratings surer.": capped,
            f"{votes_in_words(plain, 'has', 'have')} no record of the replies' length and "
            "Markdown, so style is not controlled for there.": controlled and plain,
        }
        return [note for note, applies in notes.items() if applies]

    def rows(self) -> list[list[str]]:
        """Return the standings as text, under a header."""
        topics = self.topics()
        rows = [["model", "status", "rating", "95% interval", "battles", "win ratio"]]
        rows[0] += ["effective", "voters", "group", *topics, *LABELS]
        for each in self:
            rated = each.rating is not None
            rows.append(
                [
                    each.submission_id,
                    each.status or "imported",
                    _figure(each.rating, ".0f"),
                    f"{each.rating_low:.0f} to {each.rating_high:.0f}" if rated else "",
                    str(each.num_battles),
                    _figure(each.win_ratio, ".1%"),
                    f"{each.effective_battles:.0f}",
                    str(each.voters),
                    _figure(each.group, "d"),
                    *(_figure(_score(each, topic), ".2f") for topic in topics),
                    *labels(each.submission_id, each.model_name, each.changed_settings),
                ]
            )
        return without_empty_labels(rows)

    def csv(self) -> str:
        """Return the standings as CSV, with a column for each field and each score."""
        fields = [n for n in Standing.model_fields if n not in ("scores", "changed_settings")]
        topics = self.topics()
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(escape_formula, [*fields, *topics]))
        for each in self:
            cells = [*(getattr(each, name) for name in fields), *(_score(each, t) for t in topics)]
            writer.writerow(escape_formula(c) if isinstance(c, str) else c for c in cells)
        return text.getvalue()

    def _repr_html_(self) -> str:
        header, *rows = self.rows()
        notes = (f"<p>{html.escape(note)}</p>" for note in self.notes())
        return html_table(header, rows) + "".join(notes)


class Voter(Data):
    voter: str
    """The pseudonym."""
    votes: int
    weight: float
    """How many votes theirs count for, after the cap. It is 0 while they are voided."""
    voided: bool = False

    def row(self) -> list[str]:
        return [self.voter, f"{self.votes:,}", "voided" if self.voided else f"{self.weight:,.1f}"]


class VoterChange(Data):
    """What voiding, restoring or forgetting a voter did."""

    action: Literal["void", "restore", "forget"]
    votes: int
    battles: int = 0
    """The conversations that were deleted."""
    replies: int = 0
    """Their replies from channels, with the feedback and any chats that were kept."""

    def summary(self) -> str:
        votes = votes_in_words(self.votes)
        if self.replies:
            votes += f", {self.replies:,} of the channels' replies with their feedback"
        if not (self.votes or self.battles or self.replies):
            return (
                "Nothing here is from that user. If their votes came in another home's export, "
                "give their pseudonym."
            )
        return {
            "void": f"Voided {votes}, and any that this voter casts later.",
            "restore": f"Restored {votes}.",
            "forget": f"Deleted {votes}, and {self.battles:,} of the battles' conversations.",
        }[self.action]


class Assessment(Data):
    """What the votes say of a model against the bar. Ratings and gaps are in Elo points."""

    num_battles: int
    effective_battles: float | None = None
    """What they count for, once each voter's influence is capped. Old decisions have None."""
    voters: int = 0
    """Each imported vote that names no voter is taken for one."""
    rating: float
    bar: float
    models: int
    """How many ratings the bar is drawn from."""
    shortfall: float
    """How far below the bar the test puts it. That is less than it looks, to allow for luck."""
    standard_error: float
    """The shortfall's standard error, the bar's own uncertainty included."""
    p_value: float
    """The p-value for being at or above the bar. It allows for every look, past and to come."""

    @property
    def battles(self) -> float:
        """The battles that the policy's limits count."""
        return self.num_battles if self.effective_battles is None else self.effective_battles


class Evidence(Data):
    rule: Rule
    limit: float
    """The rule's setting: the error rate, the quota, the capacity, or the hours of grace."""
    status: Status
    status_since: datetime
    epoch: int
    votes: Assessment | None = None


class Action(Data):
    action: Literal["deactivate", "teardown", "keep"]
    target: str
    reason: str
    evidence: Evidence


class Staying(Data):
    """A model that no rule would remove yet, and why not."""

    target: str
    reason: str


class Decision(Data):
    actions: list[Action]
    spared: list[Action] = []  # noqa: RUF012
    """The models that a rule would remove, each with what keeps it."""
    staying: list[Staying] = []  # noqa: RUF012
    """In a dry run: every other deployed, inactive or failed model."""
    promotions: list[Promotion] = []  # noqa: RUF012
    """The challengers that take a channel's champion's place."""
    notes: list[str] = []  # noqa: RUF012
    dry_run: bool = False
    schedule: str | None = None
    """In a dry run: a sentence that says when the next run is due, or why none is."""

    def rows(self) -> list[list[str]]:
        judged = [
            ["promote", each.evidence.challenger, f"in {each.channel}: {each.evidence.in_words()}"]
            for each in self.promotions
        ]
        judged += [[each.action, each.target, each.reason] for each in self.actions + self.spared]
        return judged + [["keep", each.target, each.reason] for each in self.staying]

    def _repr_html_(self) -> str:
        return html_table(("action", "target", "reason"), self.rows())


def _models_have(count: int) -> str:
    return "1 model has" if count == 1 else f"{count:,} models have"


def _score(standing: Standing, topic: str) -> float | None:
    return standing.scores[topic].score if topic in standing.scores else None


def _figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)
