"""The pages of the Python client's methods, and of the records that it and the gateway return."""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from audition import records
from audition.client import Client
from audition.records.submission import TRANSITIONS, Record
from audition.submission.schema import Submission
from generator import routes
from generator.fields import Model, heading_link, models_by_name, nested_models, output_table
from generator.markdown import code, codes, docstring, table


def client_page() -> list[str]:
    page = ["# The Python client", _signature("Client", Client.__init__), docstring(Client)]
    for name, method in _methods():
        page += [f"## Client.{name}", _signature(name, method), inspect.getdoc(method) or ""]
    return page


def records_page() -> list[str]:
    models = _returned_models()
    links = {model: heading_link(model) for model in models}
    links[Submission] = "[submission fields](submission.md)"
    moves = ((code(status), codes(sorted(after))) for status, after in TRANSITIONS.items())
    page = ["# Records", "## Statuses", table(("Status", "May become"), moves)]
    for model in models:
        page += [f"## {model.__name__}", docstring(model), output_table(model, links)]
    return page


def _methods() -> Iterator[tuple[str, Callable[..., Any]]]:
    for name, member in inspect.getmembers(Client):
        if not name.startswith("_"):
            yield name, getattr(member, "fget", member)


def _definition(method: Callable[..., Any]) -> ast.FunctionDef:
    """Read from the source, where types have the short names that their author gave them."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _returns(method: Callable[..., Any]) -> str:
    annotation = _definition(method).returns
    return ast.unparse(annotation).strip("'") if annotation else "None"


def _signature(name: str, method: Callable[..., Any]) -> str:
    arguments = re.sub(r"^self(, )?", "", ast.unparse(_definition(method).args))
    if isinstance(getattr(Client, name, None), property):
        line = f"{name}: {_returns(method)}"
    else:
        line = f"{name}({arguments}) -> {_returns(method)}".removesuffix(" -> None")
    return f"```\n{line.replace('builtins.', '')}\n```"


def _returned_models() -> list[Model]:
    """`Record`, then by name the other models that a method or a route returns, however deeply."""
    for module in pkgutil.iter_modules(records.__path__, f"{records.__name__}."):
        import_module(module.name)  # The client imports some only for its annotations.
    names = {word for _, method in _methods() for word in re.findall(r"\w+", _returns(method))}
    names |= routes.returned_names()
    waiting = [model for name, model in models_by_name().items() if name in names]
    found: set[Model] = set()
    while waiting:
        model = waiting.pop()
        if model not in found and model is not Submission:
            found.add(model)
            for field in model.model_fields.values():
                waiting += nested_models(field.annotation)
    return sorted(found, key=lambda model: (model is not Record, model.__name__))
