"""Reads a data file one row at a time. The format is told from its content, not its name."""

import gzip
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from audition.base.errors import RefusedError, summary
from audition.checkpoint.reading.snapshot import LFS_POINTER
from audition.inputs.row_files import Header, MalformedError, text_rows
from audition.inputs.text import decode_stream, opened
from audition.training.data.row_formats import COLUMNS

_FIX = "Give JSONL (one object on each line), a JSON array of objects, CSV, TSV or Parquet."
_HEADER = Header(COLUMNS, "columns such as prompt and completion", _FIX)
_PARQUET_BATCH = 256


def read_rows(path: Path, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each row with its place, such as `Line 7 of chats.jsonl`."""
    with opened(path, name) as file:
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


def _text_rows(file: Any, name: str) -> Iterator[tuple[str, Any]]:
    try:
        # A byte that is not text stays in its row, which is then refused by its number.
        with decode_stream(file, "surrogateescape") as text:
            for row in text_rows(text, _HEADER):
                yield f"{row.place} of {name}", row.value
    except MalformedError as error:
        raise RefusedError("dataset_malformed", error.message(name), error.fix) from None
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError) as error:
        raise _damaged(name, error) from None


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
        raise _damaged(name, error) from None


def _damaged(name: str, error: Exception) -> RefusedError:
    message = f"{name} is damaged or cut off ({summary(error, 120)})."
    return RefusedError("dataset_malformed", message, _FIX)
