"""Reads a file of votes in LMArena's columns (CSV, JSONL or JSON), one row at a time."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from audition.base.errors import RefusedError, listed
from audition.inputs.row_files import Header, MalformedError, Row, RowError, column_key, text_rows
from audition.inputs.text import decode_stream, opened
from audition.records.arena import Winner
from audition.registry.votes import Outcome

MAX_NAME_LENGTH = 200

_COLUMNS = ("model_a", "model_b", "winner")
_REQUIRED = frozenset(_COLUMNS)
_IDS = ("id", "battle_id", "question_id")
_OPTIONAL = ("vote_id", *_IDS, "judge", "tstamp")
_NO_VALUE = frozenset(("", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"))
_EXPONENT = re.compile(r"\d(?:[.,](\d+))?[Ee]\+(\d{1,9})")
_SPREADSHEET_DIGITS = 15
_GROUPED = re.compile(r"\d{1,3}([,'\s]\d{3})+")
_SEPARATORS = re.compile(r"[.,'\s]")
_WINNERS: dict[str, Winner] = {
    "model_a": "a",
    "model_b": "b",
    "tie": "tie",
    "tie_(bothbad)": "tie",
    "both_bad": "tie",
}
_FIX = "Give CSV, JSONL or a JSON array with the fields model_a, model_b and winner."
_HEADER = Header([_REQUIRED], listed(_COLUMNS), _FIX)
_UNNAMED = ("lacks the name of model_a or model_b", "Name both models, as text.")


class VoteRow(NamedTuple):
    line: int
    outcome: Outcome
    vote_id: str
    """The vote's own id, or empty if the row has none."""
    cast: str
    """The question, judge and time joined into one key, or empty if the row lacks one of them."""
    question_id: str
    battle_id: str
    first_id: Any
    """The raw value of the first of `_IDS` that the file has. It is part of the fingerprint."""


def read_votes(path: Path) -> Iterator[VoteRow]:
    try:
        # A byte that cannot be read matters only in a name, and is refused there, by its line.
        with opened(path) as file, decode_stream(file, "replace") as text:
            for row in text_rows(text, _HEADER):
                try:
                    if vote := _vote(row):
                        yield vote
                except RowError as error:
                    raise MalformedError(row.place, error.fault, error.fix) from None
    except MalformedError as error:
        message = f"{error.message(path.name)} Nothing was imported."
        raise RefusedError("file_malformed", message, error.fix) from None


@lru_cache(maxsize=256)
def _picker(titles: tuple[str, ...]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Build a getter of `_COLUMNS`, `_OPTIONAL` and the first of `_IDS` from a row's values.

    The values must end with an extra None, which stands in for every absent column.
    """
    exact = {title: place for place, title in enumerate(titles)}
    places = {column_key(title): place for title, place in exact.items()}
    as_written = exact.keys() >= _REQUIRED
    if as_written:
        places |= exact
    ids = exact if as_written else places
    first_id = next((ids[name] for name in _IDS if name in ids), -1)
    return itemgetter(*(places.get(name, -1) for name in (*_COLUMNS, *_OPTIONAL)), first_id)


def _vote(row: Row) -> VoteRow | None:
    """Check a row as a vote. Returns None if all of `_COLUMNS` are blank, as in a totals row."""
    if isinstance(row.value, RowError):
        raise row.value
    if not isinstance(row.value, dict):
        raise RowError("is not one JSON object", _FIX)
    values = _picker(tuple(row.value))([*row.value.values(), None])
    a, b, winner, vote_id, row_id, battle_id, question_id, judge, tstamp, first_id = values
    if a == b == winner == "":
        return None
    side = _WINNERS.get(column_key(winner)) if isinstance(winner, str) else None
    if not side:
        fault = f"has the winner {winner!r:.80}" if winner else "has no winner"
        raise RowError(fault, "Use model_a, model_b, tie or tie (bothbad).")
    if type(a) not in (str, int) or type(b) not in (str, int):
        raise RowError(*_UNNAMED)
    outcome = _name(a), _name(b), side
    battle_id = _id(battle_id)
    vote_id = _id(vote_id) or _id(row_id) or battle_id
    question_id = "" if vote_id else _text(question_id)
    cast = question_id and _cast(question_id, _text(judge), tstamp)
    return VoteRow(row.line, outcome, vote_id, cast, question_id, battle_id or vote_id, first_id)


def _text(value: Any) -> str:
    if value is None:
        return ""
    # pandas saves a column of whole numbers as 12.0 once it has a gap.
    text = str(value).strip().removesuffix(".0")
    return "" if text.lower() in _NO_VALUE else text


def _id(value: Any) -> str:
    """Return an id or a time as text, undoing the number formats of spreadsheets."""
    text = _text(value)
    if text.isalnum() or not text:
        return text
    if number := _EXPONENT.fullmatch(text):
        if int(number[2]) > min(len(number[1] or ""), _SPREADSHEET_DIGITS - 1):
            fix = "Save the column as text, from the original file."
            raise RowError(f"has the id or time {text}, a long number that was rounded", fix)
        return f"{Decimal(text.replace(',', '.')).normalize():f}"
    return _SEPARATORS.sub("", text) if _GROUPED.fullmatch(text) else text


def _cast(question_id: str, judge: str, tstamp: Any) -> str:
    time = judge and _id(tstamp)
    if not time:
        return ""
    # Times all have about as many whole digits, so the digits tell them apart in any locale.
    digits = _SEPARATORS.sub("", unicodedata.normalize("NFKC", time))
    if digits.isdigit():
        time = digits.rstrip("0")
    return f"{question_id}\0{judge}\0{time}"


@lru_cache(maxsize=4096)
def _name(value: str | int) -> str:
    name = unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", str(value))).strip()
    if not name:
        raise RowError(*_UNNAMED)
    if "\ufffd" in name:
        raise RowError("has a name that is not UTF-8 or UTF-16", "Save the file as UTF-8.")
    if len(name) > MAX_NAME_LENGTH or re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", name):
        fix = f"Keep a name to {MAX_NAME_LENGTH} characters, with no control characters."
        raise RowError(f"has the name {name!r:.80}", fix)
    return name
