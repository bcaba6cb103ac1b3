"""What comes of users' votes: battles, the leaderboard, and decisions to retire a model."""

import csv
import io
import re
from datetime import datetime
from typing import Literal

from audition.records.data import Data, html_table
from audition.records.measurements import Score
from audition.records.submission import Status

Winner = Literal["a", "b", "tie"]
Rule = Literal["below_bar", "quota", "capacity", "grace_period"]

_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])")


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
    win_ratio: float | None = None
    """A tie counts as half a win."""
    wins: int = 0
    losses: int = 0
    ties: int = 0
    group: int | None = None
    """Ratings compare only within a group: the models that battles link. 1 is the largest."""
    scores: dict[str, Score] = {}  # noqa: RUF012 (pydantic copies defaults)


class Standings(list[Standing]):
    """A list that shows as a table in a notebook."""

    def topics(self) -> list[str]:
        return sorted({topic for standing in self for topic in standing.scores})

    def rows(self) -> list[list[str]]:
        """Return the standings as text, under a header."""
        topics = self.topics()
        rows = [["model", "status", "rating", "95% interval", "battles", "win ratio", "group"]]
        rows[0] += topics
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
                    _figure(each.group, "d"),
                    *(_figure(_score(each, topic), ".2f") for topic in topics),
                ]
            )
        return rows

    def csv(self) -> str:
        """Return the standings as CSV, with a column for each field and each score."""
        fields, topics = [name for name in Standing.model_fields if name != "scores"], self.topics()
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_escape_formula, [*fields, *topics]))
        for each in self:
            cells = [*(getattr(each, name) for name in fields), *(_score(each, t) for t in topics)]
            writer.writerow(map(_escape_formula, cells))
        return text.getvalue()

    def _repr_html_(self) -> str:
        header, *rows = self.rows()
        return html_table(header, rows)


class VoteImport(Data):
    """An import's counts. Each of the `votes` is `imported`, `already_imported` or `skipped`."""

    id: int | None
    """The import that holds the file: an earlier one for the same file, None if none is needed."""
    votes: int
    imported: int
    already_imported: int
    skipped: int
    """Battles of a model against itself, which say nothing."""
    repeated: int = 0
    """Of `already_imported`, the rows whose vote is on an earlier line of the file."""
    cast_here: int = 0
    """Of `already_imported`, the votes that were cast in this arena."""
    unverified: int = 0
    """Of `imported`, those that look like earlier votes, where the ids do not settle it."""
    models: int = 0
    """How many the newly imported votes name."""
    submissions: int = 0
    """How many of those models are submissions here."""

    def summary(self) -> str:
        models = f"{self.models:,} models, {self.submissions:,} of them submitted here"
        before = self.already_imported - self.repeated - self.cast_here
        parts = {
            f"Imported {_votes(self.imported)} on {models}, as import {self.id}.": self.imported,
            f"{_votes(before, 'was', 'were')} imported before.": before,
            f"{_votes(self.cast_here, 'was', 'were')} cast here.": self.cast_here,
            f"{_votes(self.repeated, 'repeats', 'repeat')} an earlier line.": self.repeated,
            f"Skipped {self.skipped:,} battles of a model against itself.": self.skipped,
            f"{_votes(self.unverified, 'was', 'were')} taken as new, though the ids do not tell "
            "them from earlier imports' votes. If the files overlap, run "
            f"`audition votes unimport {self.id}`.": self.unverified,
        }
        return " ".join(part for part, count in parts.items() if count)


class ImportedFile(Data):
    id: int
    file: str
    votes: int
    """How many it adds to the imports before it."""
    rows: int
    """How many the file had."""
    imported_at: datetime

    def row(self) -> list[str]:
        when = f"{self.imported_at:%Y-%m-%d %H:%M} UTC"
        return [str(self.id), self.file, f"{self.votes:,}", f"{self.rows:,}", when]


class VoteRemoval(Data):
    id: int
    file: str
    votes: int
    """How many left the ratings. Those that another import also holds did not."""

    def summary(self) -> str:
        return f"Took back import {self.id} ({self.file}): {_votes(self.votes)} left the ratings."


class VoteExport(Data):
    file: str
    pairs: int
    skipped: int
    """Battles whose two replies were the same text."""

    def summary(self) -> str:
        skipped = f" Skipped {self.skipped:,} with equal replies." if self.skipped else ""
        return f"Wrote {self.pairs:,} preference pairs to {self.file}.{skipped}"


class Assessment(Data):
    """What the votes say of a model against the bar. Ratings and gaps are in Elo points."""

    num_battles: int
    rating: float
    bar: float
    models: int
    """How many ratings the bar is drawn from."""
    shortfall: float
    """How far below the bar the test puts it, which for a lopsided record is less than it looks."""
    standard_error: float
    """The shortfall's standard error, the bar's own uncertainty included."""
    p_value: float
    """The p-value for being at or above the bar. It allows for every look, past and to come."""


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


class Decision(Data):
    actions: list[Action]
    spared: list[Action] = []  # noqa: RUF012
    """The models that a rule would remove, each with what keeps it."""
    notes: list[str] = []  # noqa: RUF012
    dry_run: bool = False

    def rows(self) -> list[list[str]]:
        return [[each.action, each.target, each.reason] for each in (*self.actions, *self.spared)]

    def _repr_html_(self) -> str:
        return html_table(("action", "target", "reason"), self.rows())


def _votes(count: int, singular: str = "", plural: str = "") -> str:
    return (f"1 vote {singular}" if count == 1 else f"{count:,} votes {plural}").rstrip()


def _score(standing: Standing, topic: str) -> float | None:
    return standing.scores[topic].score if topic in standing.scores else None


def _figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _escape_formula(cell: object) -> object:
    """Escape a cell that starts like a formula, since a spreadsheet runs it even in quotes."""
    if not isinstance(cell, str):
        return cell
    # Where the separator is a semicolon or a tab, a cell also starts after one of those.
    return _FORMULA.sub(r"\1'", cell)
