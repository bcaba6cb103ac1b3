"""Keeps tokens, keys and signed URLs out of errors and logs."""

import logging
import os
import re
from functools import cache
from typing import Any

_MARK = "[redacted]"
_SHAPES = (
    (re.compile(r"(https?://[^\s?'\"]+)\?[^\s'\"]+"), rf"\1?{_MARK}"),
    (re.compile(r"(://[^\s/:@]+):[^\s/@]+@"), rf"\1:{_MARK}@"),
    (re.compile(r"\b(?:hf_[A-Za-z0-9]{20,}|aud_[0-9a-f]{12}_[0-9a-f]{64})"), _MARK),
)
_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "HF_TOKEN",
    "PREFECT_API_AUTH_STRING",
    "PREFECT_API_KEY",
)
# A shorter one may be a common word, and hiding that would both garble messages and give it away.
_SHORTEST = 12

_known: set[str] = set()


def keep_secret(value: object) -> None:
    """For a secret that has no telling shape, and that a server might quote back."""
    if isinstance(value, str):
        _known.add(value)


def redact(text: str) -> str:
    for secret in (*_known, *(os.environ.get(name, "") for name in _VARIABLES)):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, _MARK)
    for shape, replacement in _SHAPES:
        text = shape.sub(replacement, text)
    return text


@cache
def redact_logs() -> None:
    """For a process of Audition's own: every library's messages, and their tracebacks."""
    make = logging.getLogRecordFactory()

    def redacted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # Its handler reports that, rather than the caller.
            return record
        if (clean := redact(message)) != message:
            record.msg, record.args = clean, ()
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if (clean := redact(trace)) != trace:
            record.exc_info, record.exc_text = None, clean
        return record

    logging.setLogRecordFactory(redacted)
