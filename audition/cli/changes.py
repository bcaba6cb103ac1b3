"""Reads the values of `--set`."""

import contextlib
import json
from typing import Any

from audition.base.errors import RefusedError


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    return dict(map(parse_change, changes or ()))


def parse_change(change: str) -> tuple[str, Any]:
    """Split `FIELD=VALUE`. The value is text, unless it is written as JSON."""
    from audition.inputs.document import ESCAPE

    field, equals, value = change.partition("=")
    if not equals or field.strip() in ("", "self", "source", "subject", "follow_ups", "vary"):
        raise RefusedError("usage", f"--set {change!r} names no field.", "Write --set FIELD=VALUE.")
    if value.startswith(("[", "{", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            return field.strip(), json.loads(value)
    if ESCAPE.search(value):
        raise RefusedError(
            "file_ambiguous",
            f"--set {field} has a backslash escape outside double quotes, where it is not read.",
            """Write the value as JSON, as in --set 'stopping_words=["\\n"]'.""",
        )
    return field.strip(), value or None
