"""Files of votes, in CSV or JSONL, as LMArena spells them. Read a line at a time."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from audition.errors import RefusedError, listed
from audition.records.arena import Winner
from audition.registry.votes import Outcome

MAX_NAME_LENGTH = 200
MAX_LINE_LENGTH = 16 << 20

_COLUMNS = ("model_a", "model_b", "winner")
_REQUIRED = frozenset(_COLUMNS)
_IDS = ("id", "battle_id", "question_id")
_OPTIONAL = ("vote_id", *_IDS, "judge", "tstamp")
_NO_VALUE = frozenset(("", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"))
_ROUNDED = re.compile(r"\d([.,]\d+)?[Ee]\+\d+")
_GROUPED = re.compile(r"\d{1,3}([,'\s]\d{3})+")
_SEPARATORS = re.compile(r"[.,'\s]")
_WINNERS: dict[str, Winner] = {
    "model_a": "a",
    "model_b": "b",
    "tie": "tie",
    "tie_(bothbad)": "tie",
    "both_bad": "tie",
}
_TITLE_LINES = 20
_FIX = "Give CSV or JSONL with the fields model_a, model_b and winner."
_UNNAMED = ("lacks the name of model_a or model_b", "Name both models, as text.")

_Row = tuple[int, Sequence[Any]]
"""A line's number, with the values of `_COLUMNS`, of `_OPTIONAL`, and of the first of `_IDS`."""


class VoteRow(NamedTuple):
    line: int
    outcome: Outcome
    vote_id: str
    """Empty if the row has none."""
    cast: str
    """Its question, judge and time together, or empty if it lacks one."""
    question_id: str
    battle_id: str
    first_id: Any
    """The first of `_IDS` that the file has, as it stands there: a part of its fingerprint."""


class _LineError(Exception):
    def __init__(self, line: int, fault: str, fix: str = _FIX) -> None:
        self.line, self.fault, self.fix = line, fault, fix


def read_votes(path: Path) -> Iterator[VoteRow]:
    try:
        # A byte that cannot be read matters only in a name, and is refused there, by its line.
        with (
            path.open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "replace") as text,
        ):
            for line, row in _rows(_lines(text)):
                yield _vote(line, row)
    except OSError as error:
        raise RefusedError(
            "file_unreadable", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    except _LineError as error:
        message = f"Line {error.line} of {path.name} {error.fault}. Nothing was imported."
        raise RefusedError("file_malformed", message, error.fix) from None


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH:
            raise _LineError(number, f"is longer than {MAX_LINE_LENGTH:,} characters")
        # Joined files keep their byte order marks, and pasted ones their Markdown fences.
        yield "\n" if line.startswith("```") else line.removeprefix("\ufeff")


def _rows(lines: Iterator[str]) -> Iterator[_Row]:
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        if re.match(r"\s*\[\s*(\{|$)", line):
            raise _LineError(number, "starts a JSON array", "Put each vote on a line of its own.")
        if line.lstrip().startswith("{"):
            return _json_rows(chain([line], lines), number)
        for delimiter in ",;\t|":
            header = [_key(cell.strip().strip('"')) for cell in line.split(delimiter)]
            if _REQUIRED.issubset(header):
                return _csv_rows(chain([line], lines), number, delimiter)
    raise _LineError(1, f"is not a JSON object, nor a header that names {listed(_COLUMNS)}")


def _json_rows(lines: Iterable[str], first: int) -> Iterator[_Row]:
    for number, line in enumerate(lines, first):
        if not (line := line.strip()):
            continue
        try:
            fields = json.loads(line)
            pick = _picker(tuple(fields.keys()))
        except (ValueError, AttributeError, RecursionError):
            raise _LineError(number, "is not one JSON object") from None
        yield number, pick([*fields.values(), None])


@lru_cache(maxsize=256)
def _picker(titles: tuple[str, ...]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Picks a `_Row` from a JSON object's values, which must be followed by None."""
    exact = {title: place for place, title in enumerate(titles)}
    places = {_key(title): place for title, place in exact.items()}
    if as_written := exact.keys() >= _REQUIRED:
        places |= exact
    ids = exact if as_written else places
    first_id = next((ids[name] for name in _IDS if name in ids), -1)
    return itemgetter(*(places.get(name, -1) for name in (*_COLUMNS, *_OPTIONAL)), first_id)


def _csv_rows(lines: Iterable[str], first: int, delimiter: str) -> Iterator[_Row]:
    # Other columns may hold whole conversations.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = first
    try:
        titles = next(reader)
        header = list(map(_key, titles))
        if repeated := [name for name in _COLUMNS if header.count(name) != 1]:
            raise _LineError(number, f"does not name {listed(repeated)} exactly once")
        names = (*_COLUMNS, *_OPTIONAL, next((name for name in _IDS if name in header), "id"))
        pick = itemgetter(*(header.index(name) if name in header else -1 for name in names))
        number = first + reader.line_num
        for cells in reader:
            if "".join(cells[len(header) :]).strip():
                fix = f"Put double quotes around a value that holds {delimiter!r}."
                raise _LineError(number, "has more cells than the header", fix)
            if cells != titles and any(map(str.strip, cells)):
                cells += [""] * (len(header) - len(cells))
                yield number, pick([*cells, None])
            number = first + reader.line_num
    except csv.Error as error:
        raise _LineError(number, f"is not CSV ({error})", "Check its double quotes.") from None


def _vote(line: int, row: Sequence[Any]) -> VoteRow:
    a, b, winner, vote_id, row_id, battle_id, question_id, judge, tstamp, first_id = row
    if not (isinstance(winner, str) and (side := _WINNERS.get(_key(winner)))):
        fault = f"has the winner {winner!r:.80}" if winner else "has no winner"
        raise _LineError(line, fault, "Use model_a, model_b, tie or tie (bothbad).")
    if type(a) not in (str, int) or type(b) not in (str, int):
        raise _LineError(line, *_UNNAMED)
    try:
        outcome = _name(a), _name(b), side
        battle_id = _id(battle_id)
        vote_id = _id(vote_id) or _id(row_id) or battle_id
        question_id = "" if vote_id else _text(question_id)
        cast = question_id and _cast(question_id, _text(judge), tstamp)
    except ValueError as error:
        raise _LineError(line, *error.args) from None
    return VoteRow(line, outcome, vote_id, cast, question_id, battle_id or vote_id, first_id)


def _text(value: Any) -> str:
    if value is None:
        return ""
    # pandas saves a column of whole numbers as 12.0 once it has a gap.
    text = str(value).strip().removesuffix(".0")
    return "" if text.lower() in _NO_VALUE else text


def _id(value: Any) -> str:
    if (text := _text(value)).isalnum() or not text:
        return text
    if _ROUNDED.fullmatch(text):
        fix = "Save the column as text, from the original file."
        raise ValueError(f"has the id or time {text}, a long number that was rounded", fix)
    return _SEPARATORS.sub("", text) if _GROUPED.fullmatch(text) else text


def _cast(question_id: str, judge: str, tstamp: Any) -> str:
    if not (judge and (time := _id(tstamp))):
        return ""
    # Times all have about as many whole digits, so the digits tell them apart in any locale.
    if (digits := _SEPARATORS.sub("", time)).isdigit():
        time = digits.rstrip("0")
    return f"{question_id}\0{judge}\0{time}"


@lru_cache(maxsize=4096)
def _name(value: str | int) -> str:
    name = unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", str(value))).strip()
    if not name:
        raise ValueError(*_UNNAMED)
    if "\ufffd" in name:
        raise ValueError("has a name that is not UTF-8 or UTF-16", "Save the file as UTF-8.")
    if len(name) > MAX_NAME_LENGTH or re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", name):
        fix = f"Keep a name to {MAX_NAME_LENGTH} characters, with no control characters."
        raise ValueError(f"has the name {name!r:.80}", fix)
    return name


@lru_cache(maxsize=256)
def _key(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())
