"""Text files, as editors save them and people paste them."""

import json
import re
from pathlib import Path

from audition.base.errors import RefusedError


def read_text(path: Path, max_bytes: int) -> str:
    """The file in any Unicode encoding, with any line ending turned into a line feed."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise RefusedError(
            "file_unreadable", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    if len(data) > max_bytes:
        raise over_limit(f"{path.name} is larger than {max_bytes >> 20} MiB")
    return _unfenced(re.sub(r"\r\n?", "\n", _decode(data, path.name)))


def _unfenced(text: str) -> str:
    """Without the Markdown fence of text copied from a chat. Lines keep their numbers."""
    head, _, rest = text.strip().partition("\n")
    if head.startswith("```") and rest.endswith("```"):
        return "\n" * (text[: text.index("```")].count("\n") + 1) + rest.removesuffix("```")
    return text


def over_limit(reason: str) -> RefusedError:
    return RefusedError(
        "file_too_large", f"{reason}.", "Check that this is the right file, and keep it short."
    )


def _decode(data: bytes, name: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusedError(
            "file_encoding",
            f"Line {line} of {name} is not UTF-8 or UTF-16, and a legacy encoding cannot be told "
            "from the bytes.",
            "Save the file as UTF-8.",
        ) from None
