"""Gathers a file's rows into an array of distinct votes, without those that were cast here."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from audition.arena.imported_votes import VOTE, WINNERS, Places, VoteArray, places_in
from audition.arena.model_names import folded, respellings
from audition.arena.overlap import Mask, TwoVotersError, TwoWinnersError, first_rows
from audition.arena.vote_files import VoteRow
from audition.arena.vote_ids import any_shown_id, label_of
from audition.base.errors import RefusedError
from audition.registry import Registry
from audition.registry.voters import NO_KEY, Nameless, parsed
from audition.registry.votes import Outcome, Votes

# Where any of them may meet any other, rating takes memory by its square, and time by its cube.
MAX_MODELS = 3000

_ROWS_AT_ONCE = 500
_BATTLE_ID = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class FileRows:
    """A file's rows, with the names as it spells them. The arrays lack the votes cast here."""

    name: str
    count: int
    unit: str
    """What `lines` counts: "line" or "row"."""
    is_export: bool
    names: list[str]
    votes: VoteArray
    """They have no `a` and `b` yet."""
    sides: Places
    """The place in `names` of each row's side a, and below that of side b."""
    lines: Places
    blind: Mask


@dataclass(frozen=True)
class FileVotes:
    """A file's distinct votes, and counts of the rows that were left out."""

    rows: FileRows
    models: list[str]
    votes: VoteArray
    lines: Places
    """Each vote's line in the file."""
    merged: dict[str, str]
    skipped: int
    repeated: int
    not_blind: int


def gather(name: str, rows: Iterator[VoteRow], registry: Registry) -> FileRows:
    numbers: dict[str, int] = {}
    labels, styles, columns = bytearray(), bytearray(), array("q")
    count, unit, is_export, voter = 0, "line", False, _voter_reader(registry)
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        count += len(batch)
        unit = "line" if batch[0].has_line else "row"
        is_export = is_export or any_shown_id(batch)
        for row in _cast_elsewhere(name, unit, batch, registry.votes):
            a, b, winner = row.outcome
            kind, label = label_of(row)
            labels += label
            styles += row.style
            sides = numbers.setdefault(a, len(numbers)), numbers.setdefault(b, len(numbers))
            columns.extend(
                (*sides, WINNERS.index(winner), kind, voter(row.voter), row.line, row.blind)
            )
    if not count:
        raise RefusedError("file_malformed", f"{name} holds no votes.", "Check the file.")

    table = np.asarray(columns, np.int64).reshape(-1, 7).T
    votes = np.zeros(table.shape[1], VOTE)
    votes["winner"], votes["id_kind"], votes["voter"], lines, blind = table[2:]
    votes["label"] = np.frombuffer(labels, "<u8")
    votes["style"] = np.frombuffer(styles, "<u2").reshape(-1, 2, 4)
    return FileRows(
        name, count, unit, is_export, [*numbers], votes, table[:2].copy(), lines.copy(), blind > 0
    )


def distinct_votes(rows: FileRows, known_names: Sequence[str]) -> FileVotes:
    """Settle each model's spelling, and keep each blind vote between two models once."""
    counts = np.bincount(rows.sides[:, rows.blind].ravel(), minlength=len(rows.names)).tolist()
    used = {name: count for name, count in zip(rows.names, counts, strict=True) if count}
    if rows.is_export:  # Its home rated apart the spellings that it has side by side.
        spellings = Counter(map(folded, used))
        used = {name: count for name, count in used.items() if spellings[folded(name)] == 1}
    merged = respellings(used, known_names)
    spelt = [merged.get(name, name) for name in rows.names]
    names = sorted(set(spelt))
    sides = places_in(names, spelt)[rows.sides]
    kept = rows.blind & (sides[0] != sides[1])
    named = np.flatnonzero(np.bincount(sides[:, kept].ravel()))
    refuse_too_many(rows.name, len(named))

    votes, lines = rows.votes[kept], rows.lines[kept]
    votes["a"], votes["b"] = np.searchsorted(named, sides[:, kept])
    try:
        first = first_rows(votes)
    except (TwoWinnersError, TwoVotersError) as error:
        field = "voter" if isinstance(error, TwoVotersError) else "winner"
        place, other = (f"{rows.unit} {lines[at]}" for at in (error.row, error.other_row))
        raise conflict(rows.name, place, other, field=field) from None
    return FileVotes(
        rows=rows,
        models=[names[place] for place in named],
        votes=votes[first],
        lines=lines[first],
        merged=merged,
        skipped=int(rows.blind.sum()) - len(votes),
        repeated=len(votes) - len(first),
        not_blind=int((~rows.blind).sum()),
    )


def refuse_too_many(name: str, models: int) -> None:
    if models > MAX_MODELS:
        raise RefusedError(
            "too_many_names",
            f"With {name}, imported votes would name {models:,} models or more, and the limit is "
            f"{MAX_MODELS:,}. Nothing was imported.",
            "Check that model_a and model_b hold models' names, or leave some models out.",
        )


def conflict(
    name: str, line: str, other: str, correction: str = "correct one of them", field: str = "winner"
) -> RefusedError:
    line = line.capitalize()
    return RefusedError(
        "file_ambiguous",
        f"{line} of {name} has the same id and models as {other}, and another {field}. "
        "Nothing was imported.",
        f"If they are the same vote, {correction}. If not, give each vote an id of its own, such "
        "as with a prefix for each file or voter.",
    )


def _voter_reader(registry: Registry) -> Callable[[str], int]:
    """Return the function from a file's voter to a pseudonym. It hashes each voter once."""
    pseudonym = registry.voters.pseudonyms()

    @cache
    def voter(text: str) -> int:
        return (parsed(text) or pseudonym(NO_KEY, text)) if text else Nameless.IMPORTED

    return voter


def _cast_elsewhere(
    name: str, unit: str, rows: Sequence[VoteRow], stored: Votes
) -> Sequence[VoteRow]:
    battle_ids = [row.battle_id for row in rows if _BATTLE_ID.fullmatch(row.battle_id)]
    cast = stored.of_battles(battle_ids) if battle_ids else {}
    for row in rows:
        if row.battle_id in cast and _contradict(row.outcome, cast[row.battle_id]):
            line = f"{unit} {row.line}"
            raise conflict(name, line, "a vote that was cast here", f"delete the {unit}")
    return [row for row in rows if row.battle_id not in cast]


def _contradict(*outcomes: Outcome) -> bool:
    pairs = {frozenset((a, b)) for a, b, _ in outcomes}
    winners = {{"a": a, "b": b}.get(winner) for a, b, winner in outcomes}
    return len(pairs) == 1 and len(winners) > 1
