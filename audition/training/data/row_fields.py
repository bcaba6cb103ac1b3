"""Reads the fields of a row or a turn, allowing for the forms in which exports leave them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from audition.inputs.row_files import RowError, column_key

Fields = dict[str, Any]

FORMATS_FIX = (
    "Give each row `messages`, `conversations`, `instruction` and `output`, `prompt` and "
    "`completion`, or `chosen` and `rejected`."
)
# Python would join the strings of NumPy's ['Hi' 'Yes'] into one.
_PYTHON_LIST = re.compile(r"""\s*\[\s*([\[({]|(['"])(\\.|(?!\2)[^\\])*+\2\s*[,\]])""")


def tidied(fields: Mapping[Any, Any]) -> Fields:
    """Normalise the names, and drop the nulls and NaNs that stand for columns that a row lacks."""
    return {
        column_key(str(name)): value
        for name, value in fields.items()
        if value is not None and not (isinstance(value, float) and math.isnan(value))
    }


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "[]", "{}", "null")
    return value is None or value in ([], {})


def first_name(fields: Fields, names: Iterable[str]) -> str | None:
    """Return the first of `names` that has a value, or else the first that is present."""
    present = [name for name in names if name in fields]
    return next((name for name in present if fields[name] != ""), next(iter(present), None))


def checked_text(value: Any, where: str) -> str:
    if type(value) in (int, float):
        return str(value)
    if not isinstance(value, str):
        raise RowError(f"has no text in {where}", "Give its content as a string.")
    try:
        value.encode()
    except UnicodeError:
        raise RowError(f"has bytes that are not UTF-8 in {where}", "Save it as UTF-8.") from None
    return value


def checked_list(value: Any, name: str) -> list[Any]:
    """Return a list. A table's cell holds one as JSON, or as Python if pandas wrote it."""
    if isinstance(value, str):
        try:
            value = _parsed(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise RowError(
                f"has a `{name}` that is text, not a list of turns",
                "Write the list as JSON, or save the data as JSONL or Parquet.",
            ) from None
    if not isinstance(value, list):
        raise RowError(f"has a `{name}` that is not a list of turns", FORMATS_FIX)
    return value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        if not _PYTHON_LIST.match(text):
            raise
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.strip())
