"""Reads pasted text as a submission, without looking at the disk."""

import re
from typing import Any

from audition.inputs.document import parse_fields
from audition.inputs.text import tidied
from audition.submission.formatter import PRESETS, formatter_name
from audition.submission.reading import Parsed, read_source
from audition.submission.schema import REVISION_FIELDS, Submission

_LOCATION = re.compile(r"[^\s{:]+(://\S+)?")


def read_pasted(text: str) -> Parsed:
    """Read the text of a submission file, or a Hub repo's id or address alone."""
    text = tidied(text.removeprefix("\ufeff"))
    if _LOCATION.fullmatch(text.strip()):
        return read_source({"model_repo": text}, hub_only=True)
    return read_source(parse_fields(text, "(pasted text)"), hub_only=True)


def given_fields(submission: Submission) -> dict[str, Any]:
    """Return the fields that were given, as JSON. A formatter is a preset's name, or whole."""
    fields = submission.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    for revision in REVISION_FIELDS.values():
        if fields.get(revision) == "main":  # A Hub address without one sets it too.
            del fields[revision]
    for field in fields.keys() & {"formatter", "reward_formatter"}:
        choice = getattr(submission, field)
        name = formatter_name(choice)
        fields[field] = name if name in (*PRESETS, "tokenizer") else choice.model_dump()
    return fields
