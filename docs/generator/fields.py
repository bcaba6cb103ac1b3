"""A pydantic model as a table of its fields: type, bounds, default and description."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from generator.markdown import code, codes, link, table

Model = type[BaseModel]
Schema = Mapping[str, Any]

_TYPES = {"string": "text", "boolean": "true or false", "object": "mapping"}
_CONTAINERS: Mapping[object, str] = {list: "list of ", dict: "mapping to "}
_BOUNDS = {
    "minimum": "≥ {}",
    "exclusiveMinimum": "> {}",
    "maximum": "≤ {}",
    "exclusiveMaximum": "< {}",
    # A bound that follows a validator keeps pydantic's own name.
    "gt": "> {}",
    "le": "≤ {}",
    "maxLength": "≤ {} characters",
    "maxItems": "≤ {} items",
}


def input_table(model: Model, links: Mapping[Model, str] = {}) -> str:
    """The fields that a user may give. A nested model is spelt out, unless `links` has it."""
    return table(("Field", "Takes", "Default", "Meaning"), _input_rows(model, links, ""))


def output_table(model: Model, links: Mapping[Model, str]) -> str:
    """The fields that a user gets back."""
    rows = (
        (code(name), _linked(field, links) or _takes(model, name), _description(model, name))
        for name, field in model.model_fields.items()
    )
    return table(("Field", "Type", "Meaning"), rows)


def nested_models(annotation: Any) -> Iterator[Model]:
    """Audition's own models within a type, such as `Stage` in `list[Stage] | None`."""
    if get_origin(annotation) is not None:
        for argument in get_args(annotation):
            yield from nested_models(argument)
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel) and _is_ours(annotation):
        yield annotation


def models_by_name(base: Model = BaseModel) -> dict[str, Model]:
    """Audition's models that have been imported, for where the code gives only a name."""
    found: dict[str, Model] = {}
    for model in base.__subclasses__():
        found |= models_by_name(model)
        if _is_ours(model):
            found[model.__name__] = model
    return found


def heading_link(model: Model, page: str = "") -> str:
    return link(model.__name__, page)


def _is_ours(model: type) -> bool:
    return model.__module__.startswith("audition.")


def _input_rows(model: Model, links: Mapping[Model, str], prefix: str) -> Iterator[tuple[str, ...]]:
    for name, field in model.model_fields.items():
        takes = _linked(field, links) or _takes(model, name)
        yield code(prefix + name), takes, _default(field), _description(model, name)
        for inner in nested_models(field.annotation):
            if inner not in links:
                yield from _input_rows(inner, links, f"{prefix}{name}.")


def _linked(field: FieldInfo, links: Mapping[Model, str]) -> str:
    inner = next(nested_models(field.annotation), None)
    if inner is None or inner not in links:
        return ""
    return _CONTAINERS.get(get_origin(field.annotation), "") + links[inner]


@cache
def _schema(model: Model) -> Schema:
    return model.model_json_schema(by_alias=False, ref_template="{model}")


def _takes(model: Model, name: str) -> str:
    whole = _schema(model)
    definitions = whole.get("$defs") or whole.get("definitions", {})  # Prefect renames it.
    return _type(whole["properties"][name], definitions)


def _type(schema: Schema, definitions: Schema) -> str:
    if "$ref" in schema:
        return _type(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if choices:
        words = (_type(each, definitions) for each in choices if each.get("type") != "null")
        return " or ".join(dict.fromkeys(words))
    if "enum" in schema or "const" in schema:
        return codes(schema.get("enum") or [schema["const"]])
    kind = schema.get("type", "anything")
    bounds = [words.format(_number(schema[key])) for key, words in _BOUNDS.items() if key in schema]
    if kind == "array":
        limit = f" ({', '.join(bounds)})" if bounds else ""
        return f"list{limit} of {_type(schema.get('items', {}), definitions)}"
    name = "time" if schema.get("format") == "date-time" else _TYPES.get(kind, kind)
    return f"{name} {', '.join(bounds)}".strip()


def _number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:g}"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, "", [], (), {}):
        return ""
    return code(json.dumps(to_jsonable_python(value, exclude_none=True), ensure_ascii=False))


def _description(model: Model, name: str) -> str:
    """The field's description, the string under it, or else its own model's docstring."""
    field = model.model_fields[name]
    found = (
        field.description,
        *(_attribute_docstrings(base).get(name) for base in model.__mro__ if _is_ours(base)),
        *(inner.__doc__ for inner in nested_models(field.annotation)),
    )
    return next(filter(None, found), "")


@cache
def _attribute_docstrings(model: type) -> dict[str, str]:
    module = ast.parse(inspect.getsource(sys.modules[model.__module__]))
    classes = {node.name: node.body for node in module.body if isinstance(node, ast.ClassDef)}
    found = {}
    for pair in pairwise(classes.get(model.__name__, ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = text
    return found
