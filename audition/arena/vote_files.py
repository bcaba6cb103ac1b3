"""Files of votes, in CSV or JSONL, as LMArena spells them. Read a line at a time."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from audition.errors import RefusedError, listed
from audition.records.arena import Winner
from audition.registry.votes import Outcome

MAX_NAME_LENGTH = 200
MAX_LINE_LENGTH = 16 << 20

_COLUMNS = ("model_a", "model_b", "winner")
_REQUIRED = frozenset(_COLUMNS)
_IDS = ("id", "battle_id", "question_id")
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
"""A line's number, with its model_a, model_b, winner and id."""


class _LineError(Exception):
    def __init__(self, line: int, fault: str, fix: str = _FIX) -> None:
        self.line, self.fault, self.fix = line, fault, fix


def read_votes(path: Path) -> Iterator[tuple[Outcome, str]]:
    """Each vote, with its id if the file gives one."""
    try:
        # A byte that cannot be read matters only in a name, and is refused there, by its line.
        with (
            path.open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "replace") as text,
        ):
            for line, row in _rows(_lines(text)):
                yield _vote(line, *row)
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
            if not fields.keys() >= _REQUIRED:
                fields = {_key(key): value for key, value in fields.items()}
        except (ValueError, AttributeError, RecursionError):
            raise _LineError(number, "is not one JSON object") from None
        vote_id = next((fields[name] for name in _IDS if name in fields), None)
        yield number, (*map(fields.get, _COLUMNS), vote_id)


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
        ids = [name for name in _IDS if name in header]
        places = [header.index(name) for name in (*_COLUMNS, *ids[:1])]
        number = first + reader.line_num
        for cells in reader:
            if "".join(cells[len(header) :]).strip():
                fix = f"Put double quotes around a value that holds {delimiter!r}."
                raise _LineError(number, "has more cells than the header", fix)
            if cells != titles and any(map(str.strip, cells)):
                cells += [""] * (len(header) - len(cells))
                yield number, [cells[place] for place in places]
            number = first + reader.line_num
    except csv.Error as error:
        raise _LineError(number, f"is not CSV ({error})", "Check its double quotes.") from None


def _vote(line: int, a: Any, b: Any, winner: Any, vote_id: Any = None) -> tuple[Outcome, str]:
    if not (isinstance(winner, str) and (side := _WINNERS.get(_key(winner)))):
        fault = f"has the winner {winner!r:.80}" if winner else "has no winner"
        raise _LineError(line, fault, "Use model_a, model_b, tie or tie (bothbad).")
    if type(a) not in (str, int) or type(b) not in (str, int):
        raise _LineError(line, *_UNNAMED)
    try:
        outcome = _name(a), _name(b), side
    except ValueError as error:
        raise _LineError(line, *error.args) from None
    # pandas saves a column of whole numbers as 12.0 once it has a gap.
    return outcome, "" if vote_id is None else str(vote_id).strip().removesuffix(".0")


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
