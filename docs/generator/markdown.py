"""Text from the code, as Markdown."""

import inspect
import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table without its empty columns, or nothing if it has no rows."""
    body = list(rows)
    if not body:
        return ""
    used = [column for column in range(len(header)) if any(row[column] for row in body)]
    head, *lines = (
        "| " + " | ".join(_cell(row[column]) for column in used) + " |" for row in (header, *body)
    )
    return "\n".join((head, "|---" * len(used) + "|", *lines))


def code(text: object) -> str:
    return f"`{text}`"


def codes(names: Iterable[object]) -> str:
    return ", ".join(map(code, names))


def link(name: str, page: str = "") -> str:
    """A link to the heading `name`."""
    return f"[{name}]({page}#{name.lower().replace(' ', '-')})"


def docstring(subject: object) -> str:
    """The subject's own docstring, never an inherited one."""
    return prose(inspect.cleandoc(subject.__doc__ or ""))


def prose(text: str) -> str:
    """Escape what Markdown would take for an HTML tag, outside code spans."""
    return re.sub(r"(`[^`]*`)|<", lambda match: match[1] or "&lt;", text)


def _cell(text: str) -> str:
    return " ".join(prose(text).split()).replace("|", r"\|")
