"""A data file's rows, one at a time. Its content tells the format, whatever its name is."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from audition.checkpoint.snapshot import LFS_POINTER
from audition.errors import RefusedError, summary

MAX_LINE_LENGTH = 16 << 20

_FIX = "Give JSONL (one object on each line), a JSON array of objects, or Parquet."
_SNIFFED = 4096
_PARQUET_BATCH = 256
# How comments start, and the Markdown fence of text that was pasted.
_ASIDES = ("//", "#", "```")
_PREAMBLE = re.compile(rf"[\s\ufeff]*(({'|'.join(_ASIDES)}).*\n\s*)*")
_SPREAD_OUT = re.compile(r"\[|\{\s*\n")


@dataclass(frozen=True)
class Unreadable:
    """In place of a row that is broken, where the rows after it can still be read."""

    fault: str


def read_rows(path: Path, name: str) -> Iterator[tuple[str, Any]]:
    """Each row, after the words that find it, such as `Line 7 of chats.jsonl`."""
    try:
        with path.open("rb") as file:
            start = file.peek(64)
            if start.startswith(LFS_POINTER):
                raise RefusedError(
                    "lfs_pointer",
                    f"{name} is a Git LFS pointer, not the file itself.",
                    "Run `git lfs pull` in its folder.",
                )
            if start.startswith(b"PAR1"):
                yield from _parquet_rows(path, name)
            else:
                is_gzip = start.startswith(b"\x1f\x8b")
                yield from _text_rows(gzip.GzipFile(fileobj=file) if is_gzip else file, name)
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError) as error:
        raise _malformed(f"{name} is damaged or cut off ({summary(error, 120)})") from None
    except OSError as error:
        raise RefusedError(
            "file_unreadable", f"Cannot read {name}: {error.strerror}.", "Check the path."
        ) from None


def _text_rows(file: Any, name: str) -> Iterator[tuple[str, Any]]:
    encoding = json.detect_encoding(file.peek(4)[:4])
    # A byte that is not text stays in its row, which is then refused by its number.
    with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
        start = text.read(_SNIFFED)
        text.seek(0)
        preamble = _PREAMBLE.match(start)
        assert preamble
        if _SPREAD_OUT.match(start, preamble.end()):
            text.read(preamble.end())
            yield from _json_rows(text, name, in_array=start[preamble.end()] == "[")
        else:
            yield from _line_rows(text, name)


def _line_rows(text: io.TextIOBase, name: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
        place = f"Line {number} of {name}"
        if len(line) == MAX_LINE_LENGTH:
            raise _malformed(f"{place} is longer than {MAX_LINE_LENGTH:,} characters")
        # Files that were joined keep their byte order marks.
        if not (line := line.strip().removeprefix("\ufeff")) or line.startswith(_ASIDES):
            continue
        try:
            yield place, json.loads(line.removesuffix(","), strict=False)
        except (ValueError, RecursionError) as error:
            yield place, Unreadable(f"is not one JSON object ({getattr(error, 'msg', 'too deep')})")


def _json_rows(text: io.TextIOBase, name: str, *, in_array: bool) -> Iterator[tuple[str, Any]]:
    import ijson

    lines = iter(lambda: text.readline(1 << 16), "")
    chunks = (line.encode("utf-8", "surrogateescape") for line in lines if line.strip() != "```")
    source, number = ijson.from_iter(chain(chunks, [b"\n"])), 0
    try:
        for row in ijson.items(source, "item" if in_array else "", multiple_values=True):
            number += 1
            yield f"Row {number} of {name}", row
    except (ijson.JSONError, UnicodeError) as error:
        said = error.args[0]
        said = said.decode(errors="replace") if isinstance(said, bytes) else str(error)
        reason = said.partition("\n")[0].rstrip(". ")
        fault = f"is not JSON in UTF-8, or the comma before it is wrong ({reason})"
        raise _malformed(f"Row {number + 1} of {name} {fault}") from None


def _parquet_rows(path: Path, name: str) -> Iterator[tuple[str, Any]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        # Buffered, or a whole row group is read at once, and a file may be one row group.
        with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(_PARQUET_BATCH, use_threads=False)
            for number, row in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
                yield f"Row {number} of {name}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise _malformed(f"{name} is damaged or cut off ({summary(error, 120)})") from None


def _malformed(fault: str) -> RefusedError:
    return RefusedError("dataset_malformed", f"{fault}.", _FIX)
