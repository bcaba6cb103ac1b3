"""Reads a file of chat requests, which stand one to a line or in a JSON array."""

import io
from pathlib import Path

from audition.base.errors import RefusedError
from audition.inputs.row_files import MalformedError, Row, RowError, text_rows
from audition.inputs.text import read_text
from audition.prompting.chat import ChatRequest

MAX_BYTES = 8 << 20

_FIX = "Put one chat request on each line, as JSON."


def read_requests(path: Path) -> list[ChatRequest]:
    try:
        rows = text_rows(io.StringIO(read_text(path, MAX_BYTES)))
        requests = [_request(row, path) for row in rows]
    except MalformedError as error:
        raise RefusedError("file_malformed", error.message(path), error.fix) from None
    if not requests:
        raise RefusedError("file_malformed", f"{path} is empty.", _FIX)
    return requests


def _request(row: Row, path: Path) -> ChatRequest:
    if isinstance(row.value, RowError):
        raise MalformedError(row.place, row.value.fault, _FIX)
    try:
        return ChatRequest.checked(row.value)
    except RefusedError as error:
        message = f"{row.place} of {path}: {error.message}"
        raise RefusedError("file_malformed", message, error.fix) from None
