"""Opens a user's file and decodes it: UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

A legacy code page is refused. Its bytes do not say which one it is, and a wrong guess would
silently change a name or a prompt.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from json import detect_encoding
from pathlib import Path
from typing import Any

from audition.base.errors import RefusedError


@contextmanager
def opened(path: Path, name: str | None = None) -> Iterator[io.BufferedReader]:
    """Open a file as bytes, and refuse one that cannot be read. Errors call it `name`, if given."""
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise RefusedError(
            "file_unreadable", f"Cannot read {name or path}: {error.strerror}.", "Check the path."
        ) from None


def decode_text(data: bytes, name: str) -> str:
    """Decode the whole content of the file `name`. Line endings stay as they are."""
    try:
        return data.decode(detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RefusedError(
            "file_encoding",
            f"Line {line} of {name} is not UTF-8 or UTF-16, and a legacy encoding cannot be told "
            "from the bytes.",
            "Save the file as UTF-8.",
        ) from None


def decode_stream(file: Any, errors: str) -> io.TextIOWrapper:
    """Decode a buffered binary file as it is read. `errors` is the codec's error handler."""
    return io.TextIOWrapper(file, detect_encoding(file.peek(4)[:4]), errors)


def read_text(path: Path, max_bytes: int) -> str:
    """Read a small text file. Every line ending becomes a line feed."""
    with opened(path) as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise over_limit(f"{path.name} is larger than {max_bytes >> 20} MiB")
    return tidied(decode_text(data, path.name))


def tidied(text: str) -> str:
    """Return text with line feeds for its line endings, and without a Markdown fence around it."""
    return unfenced(re.sub(r"\r\n?", "\n", text))


def over_limit(reason: str) -> RefusedError:
    return RefusedError(
        "file_too_large", f"{reason}.", "Check that this is the right file, and keep it short."
    )


def unfenced(text: str) -> str:
    """Remove the Markdown fence from text that was copied from a chat. Lines keep their numbers."""
    head, _, rest = text.strip().partition("\n")
    if head.startswith("```") and rest.endswith("```"):
        return "\n" * (text[: text.index("```")].count("\n") + 1) + rest.removesuffix("```")
    return text
