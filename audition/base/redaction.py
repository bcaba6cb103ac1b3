"""Keeps tokens, keys and signed URLs out of errors and logs."""

import base64
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote

_MARK = "[redacted]"
_URL_PASSWORD = re.compile(r"(://[^\s/:@]+):([^\s/@]+)@")
_SHAPES = (
    (re.compile(r"(https?://[^\s?'\"]+)\?[^\s'\"]+"), rf"\1?{_MARK}"),
    (_URL_PASSWORD, rf"\1:{_MARK}@"),
    (re.compile(r"\bhf_[A-Za-z0-9]{20,}|aud_[0-9a-f]{12}_[0-9a-f]{64}|svc_[0-9a-f]{40}"), _MARK),
    (re.compile(r"inv_[0-9a-f]{12}_[0-9a-f]{32}"), _MARK),
)
_VARIABLES = (
    "AUDITION_API_KEY",
    "AUDITION_METRICS_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "PGPASSWORD",
    "PREFECT_API_AUTH_STRING",
    "PREFECT_API_KEY",
)
_URL_VARIABLES = ("AUDITION_DATABASE_URL", "HF_ENDPOINT", "PREFECT_API_URL")
# A shorter secret is hidden where it stands as a word, and not inside every word that has it.
_SHORT = 6
_TOKEN_LENGTH = 12
_known: set[str] = set()


def keep_secret(value: object) -> None:
    """Redact this value from now on. It is for secrets that no pattern would recognise."""
    if isinstance(value, str):
        _known.add(value)


def redact(text: str) -> str:
    secrets = {*_known, *(os.environ.get(name, "") for name in _VARIABLES)}
    urls = (_URL_PASSWORD.search(os.environ.get(name, "")) for name in _URL_VARIABLES)
    secrets |= {unquote(url[2]) for url in urls if url}
    secrets |= _header_values(os.environ.get("PREFECT_CLIENT_CUSTOM_HEADERS", ""))
    for shape, replacement in _SHAPES:
        text = shape.sub(replacement, text)
    return _pattern(frozenset(secrets)).sub(_MARK, text)


@cache
def _header_values(headers: str) -> frozenset[str]:
    """The long words in an access proxy's headers. A short one, such as "Bearer", is no token."""
    with suppress(ValueError, AttributeError):
        words = " ".join(map(str, json.loads(headers).values())).split()
        return frozenset(word for word in words if len(word) >= _TOKEN_LENGTH)
    return frozenset()


@cache
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    forms = {form for secret in secrets for form in _forms(secret.strip()) if form}
    patterns = [
        re.escape(form) if len(form) >= _SHORT else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in sorted(forms, key=len, reverse=True)
    ]
    # The mark itself comes first, so that text which is redacted twice stays the same.
    return re.compile("|".join([re.escape(_MARK), *patterns]))


def _forms(secret: str) -> Iterator[str]:
    yield secret
    if ":" in secret:  # `user:password`, also as Basic authentication sends it.
        yield secret.partition(":")[2]
        yield base64.b64encode(os.fsencode(secret)).decode()


@cache
def redact_logs() -> None:
    """Redact every log message and traceback. Call it only in a process of Audition's own."""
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
