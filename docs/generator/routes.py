"""The page of the gateway's routes, from its OpenAPI description."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any
from unittest.mock import MagicMock

from audition.submission.formatter import Formatter
from audition.submission.generation import GenerationSettings
from audition.web.app import create_app
from generator.fields import Model, Schema, heading_link, input_table, models_by_name
from generator.markdown import code, codes, docstring, link, table


def page() -> list[str]:
    rows = (
        (
            code(route),
            operation.get("description", ""),
            _takes(operation),
            _answers(operation),
        )
        for route, operation in _operations()
    )
    blocks = ["# The gateway's routes", _openapi()["info"].get("description", "")]
    blocks += [table(("Route", "Does", "Takes", "Answers"), rows)]
    links: dict[Model, str] = {
        Formatter: f"a preset, or a {heading_link(Formatter, 'submission.md')}",
        GenerationSettings: "[as in a submission](submission.md)",
    }
    models = models_by_name()
    for name in sorted({_body(operation) for _, operation in _operations()} - {""}):
        blocks += [f"## {name}", docstring(models[name]), input_table(models[name], links)]
    return blocks


def returned_names() -> set[str]:
    """The names of the models that routes answer with."""
    return {name for _, operation in _operations() for name in _returned(operation)}


@cache
def _openapi() -> dict[str, Any]:
    return create_app(MagicMock()).openapi()  # Describing the routes calls none of them.


def _operations() -> Iterator[tuple[str, Schema]]:
    for path, methods in _openapi()["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}", operation


def _body(operation: Schema) -> str:
    content = operation.get("requestBody", {}).get("content", {})
    is_json = "application/json" in content
    return str(content["application/json"]["schema"]["title"]) if is_json else ""


def _takes(operation: Schema) -> str:
    names = (each["name"] for each in operation.get("parameters", ()) if each["in"] != "path")
    body = _body(operation)
    return ", ".join(filter(None, (body and link(body), codes(names))))


def _success(operation: Schema) -> str:
    return str(min(operation["responses"]))


def _answer(operation: Schema) -> str:
    return json.dumps(operation["responses"][_success(operation)])


def _returned(operation: Schema) -> list[str]:
    return re.findall(r"#/components/schemas/(\w+)", _answer(operation))


def _record(name: str) -> str:
    """A link to the record or, for a dataclass, which has no section, its fields."""
    if name in models_by_name():
        return link(name, "records.md")
    return codes(_openapi()["components"]["schemas"][name]["properties"])


def _answers(operation: Schema) -> str:
    records = map(_record, _returned(operation))
    many = ["list of"] if _returned(operation) and '"array"' in _answer(operation) else []
    return " ".join((_success(operation), *many, *records))
