"""The page of error codes, read from each call in the source that makes an error."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from audition.base import errors
from audition.web.failures import STATUS_BY_CODE
from generator.markdown import code, docstring, table
from generator.wording import Module

ROOT = Path(__file__).parents[2]
SOURCES = ("audition", "flows", "tasks", "blocks")

_MAKER = re.compile(r"((?<!Custom)Error|Problem|cls|error)$")


class Wording(NamedTuple):
    code: str
    kind: str
    message: str
    fix: str


def page() -> list[str]:
    paths = (path for top in SOURCES for path in (ROOT / top).rglob("*.py"))
    wordings = sorted(errors_in(paths))
    rows = []
    for name, group in groupby(wordings, key=lambda each: each.code):
        first = (code(name), str(STATUS_BY_CODE.get(name, "")))
        for each in group:
            rows.append((*first, each.kind, each.message, each.fix))
            first = ("", "")
    header = ("Code", "HTTP", "Kind", "Cause (CAPITALS and … vary)", "Fix")
    return ["# Errors", docstring(errors), table(header, rows)]


def errors_in(paths: Iterable[Path]) -> set[Wording]:
    """Every wording of every error that these source files make."""
    modules = [Module(path) for path in paths]
    return {wording for module in modules for wording in _wordings(module, modules)}


def _wordings(module: Module, others: list[Module]) -> Iterator[Wording]:
    """Each `SomeError("code", message, fix)`, and each field's `mistake(..., code="code")`."""
    for call in module.calls:
        maker = ast.unparse(call.func)
        named = [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        if not named and not _MAKER.search(maker):
            continue
        match [*named, *call.args]:
            case [ast.Constant(str(name)), message, fix, *_] if re.fullmatch("[a-z_]+", name):
                subject = "`FIELD` " if named else ""
                kind = "refused" if named else getattr(getattr(errors, maker, None), "kind", "")
                for said, remedy in module.wordings(message, fix, others):
                    if remedy:  # One without a fix only becomes part of another's message.
                        yield Wording(name, kind, subject + said, remedy)
