"""Gathers a file's rows into an array of distinct votes, without those that were cast here."""

import hashlib
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from audition.arena.imported_votes import VOTE, WINNERS, IdKind, Places, VoteArray, places_in
from audition.arena.overlap import TwoWinnersError, first_rows
from audition.arena.vote_files import VoteRow
from audition.base.errors import RefusedError
from audition.registry.votes import Outcome, Votes

# Rating takes memory by the square of this, and time by its cube.
MAX_MODELS = 3000

_ROWS_AT_ONCE = 500
_BATTLE_ID = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class FileVotes:
    """A file's distinct votes, and counts of the rows that were left out."""

    name: str
    models: list[str]
    votes: VoteArray
    lines: Places
    """Each vote's line in the file."""
    rows: int
    skipped: int
    repeated: int
    cast_here: int


def gather(name: str, rows: Iterator[VoteRow], stored: Votes) -> FileVotes:
    numbers: dict[str, int] = {}
    labels, columns = bytearray(), array("I")
    count = skipped = 0
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        count += len(batch)
        for row in _cast_elsewhere(name, batch, stored):
            a, b, winner = row.outcome
            if a == b:
                skipped += 1
                continue
            kind, label = _label(row)
            labels += label
            sides = numbers.setdefault(a, len(numbers)), numbers.setdefault(b, len(numbers))
            columns.extend((*sides, WINNERS.index(winner), kind, row.line))
    if not count:
        raise RefusedError("file_malformed", f"{name} holds no votes.", "Check the file.")
    refuse_too_many(name, len(numbers))

    models = sorted(numbers)
    places = places_in(models, list(numbers))
    side_a, side_b, winners, kinds, lines = np.asarray(columns, np.int64).reshape(-1, 5).T
    votes = np.zeros(len(lines), VOTE)
    votes["label"], votes["id_kind"] = np.frombuffer(labels, "<u8"), kinds
    votes["a"], votes["b"], votes["winner"] = places[side_a], places[side_b], winners
    try:
        first = first_rows(votes)
    except TwoWinnersError as error:
        raise two_winners(name, lines[error.row], f"line {lines[error.other_row]}") from None
    return FileVotes(
        name=name,
        models=models,
        votes=votes[first],
        lines=lines[first],
        rows=count,
        skipped=skipped,
        repeated=len(votes) - len(first),
        cast_here=count - skipped - len(votes),
    )


def refuse_too_many(name: str, models: int) -> None:
    if models > MAX_MODELS:
        raise RefusedError(
            "too_many_names",
            f"With {name}, imported votes would name {models:,} models or more, and the limit is "
            f"{MAX_MODELS:,}. Nothing was imported.",
            "Check that model_a and model_b hold models' names, or leave some models out.",
        )


def two_winners(
    name: str, line: int, other: str, correction: str = "correct one of them"
) -> RefusedError:
    return RefusedError(
        "file_ambiguous",
        f"Line {line} of {name} has the same id and models as {other}, and another winner. "
        "Nothing was imported.",
        f"If they are the same vote, {correction}. If not, give each vote an id of its own, such "
        "as with a prefix for each file.",
    )


def _label(row: VoteRow) -> tuple[IdKind, bytes]:
    """Hash the best id that the row has."""
    if row.vote_id:
        kind, text = IdKind.VOTE_ID, f"id {row.vote_id}"
    elif row.cast:
        kind, text = IdKind.QUESTION_JUDGE_TIME, f"cast {row.cast}"
    elif row.question_id:
        kind, text = IdKind.NONE, f"question {row.question_id}"
    else:
        return IdKind.NONE, bytes(8)
    return kind, hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()


def _cast_elsewhere(name: str, rows: Sequence[VoteRow], stored: Votes) -> Sequence[VoteRow]:
    battle_ids = [row.battle_id for row in rows if _BATTLE_ID.fullmatch(row.battle_id)]
    cast = stored.of_battles(battle_ids) if battle_ids else {}
    for row in rows:
        if row.battle_id in cast and _contradict(row.outcome, cast[row.battle_id]):
            raise two_winners(name, row.line, "a vote that was cast here", "delete the line")
    return [row for row in rows if row.battle_id not in cast]


def _contradict(*outcomes: Outcome) -> bool:
    pairs = {frozenset((a, b)) for a, b, _ in outcomes}
    winners = {{"a": a, "b": b}.get(winner) for a, b, winner in outcomes}
    return len(pairs) == 1 and len(winners) > 1
