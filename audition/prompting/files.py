"""Files of chat requests, one to a line."""

import json
from pathlib import Path

from audition.errors import RefusedError
from audition.prompting.chat import ChatRequest
from audition.submission.text import read_text

MAX_BYTES = 8 << 20

_FIX = "Put one chat request on each line, as JSON."


def read_requests(path: Path) -> list[ChatRequest]:
    lines = enumerate(read_text(path, MAX_BYTES).split("\n"), 1)
    requests = [_request(line, f"Line {n} of {path}") for n, line in lines if line.strip()]
    if not requests:
        raise RefusedError("file_malformed", f"{path} is empty.", _FIX)
    return requests


def _request(line: str, place: str) -> ChatRequest:
    try:
        # Files that were joined keep their byte order marks.
        return ChatRequest.checked(json.loads(line.strip().removeprefix("\ufeff")))
    except RefusedError as error:
        raise RefusedError("file_malformed", f"{place}: {error.message}", error.fix) from None
    except (ValueError, RecursionError):
        raise RefusedError("file_malformed", f"{place}: It is not one JSON object.", _FIX) from None
