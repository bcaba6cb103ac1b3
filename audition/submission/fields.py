"""Records that people type, and their mistakes as problems with a fix."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from audition.errors import Problem, RefusedError, listed


def mistake(message: str, fix: str, code: str = "invalid_field") -> PydanticCustomError:
    """A validator's complaint, carrying its own code and fix."""
    return PydanticCustomError("mistake", "{said}", {"said": message, "fix": fix, "code": code})


def _encodable(text: str) -> str:
    # JSON and YAML both let "\ud83d\ude00" through as two halves; a lone half is not text.
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise mistake("holds half of a Unicode surrogate pair", "Remove it.") from None


Text = Annotated[str, AfterValidator(_encodable)]


class Typed(BaseModel):
    """A frozen record that refuses unknown fields. A field left blank takes its default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


T = TypeVar("T", bound=Typed)


def validated(model: type[T], data: Any) -> T:
    """Build `model` from `data`, or refuse with every problem at once."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise RefusedError.of([_problem(model, item) for item in error.errors()]) from None


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1)), None)


def _problem(model: type[Typed], error: ErrorDetails) -> Problem:
    # Tags such as <templates> name a union's branch, which is not something the user wrote.
    parts = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    field = ".".join(parts) or "the document"
    if error["type"] == "mistake":
        context = error["ctx"]
        return Problem(context["code"], f"`{field}` {context['said']}.", context["fix"])
    if error["type"] == "missing":
        return Problem("missing_field", f"`{field}` is required.", f"Add `{field}`.")
    if error["type"] == "extra_forbidden":
        return Problem("unknown_field", f"`{field}` is not a known field.", _rename(model, parts))
    reason = error["msg"].removeprefix("Input ").removeprefix("String ").removeprefix("List ")
    if error["type"] == "model_type":
        reason = "should be a mapping of fields"
    return Problem(
        "invalid_field",
        f"`{field}` {reason}; it is {error['input']!r:.80}.",
        f"Correct `{field}`.",
    )


def _rename(model: type[Typed], parts: list[str]) -> str:
    """Point to the nearest known field: beside the unknown one first, then anywhere."""
    paths = list(_paths(model))
    parent = [part for part in parts[:-1] if not part.isdigit()]
    siblings = [path for path in paths if path[:-1] == parent]
    exact = [path for path in paths if path[-1] == parts[-1]]
    for scope in (exact, siblings, paths):
        by_name = {path[-1]: path for path in reversed(scope)}
        if name := nearest(parts[-1], by_name):
            return f"Did you mean `{'.'.join(by_name[name])}`?"
    return f"Remove it. The fields here are {listed((path[-1] for path in siblings), 20)}."


def _paths(model: type[Typed]) -> Iterable[list[str]]:
    for name, field in model.model_fields.items():
        yield [name]
        for inner in _records_in(field.annotation):
            yield from ([name, *path] for path in _paths(inner))


def _records_in(annotation: Any) -> Iterable[type[Typed]]:
    if isinstance(annotation, type) and issubclass(annotation, Typed):
        yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _records_in(argument)
