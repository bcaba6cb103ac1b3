"""Validates the records that people type, and reports each mistake with a fix."""

import difflib
import re
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from audition.base.errors import Problem, RefusedError, listed

_MOST_PROBLEMS = 100


def mistake(message: str, fix: str, code: str = "invalid_field") -> PydanticCustomError:
    """Make the error for a validator to raise. `message` follows the field's name."""
    return PydanticCustomError("mistake", "{said}", {"said": message, "fix": fix, "code": code})


def spelt(pattern: str, what: str, fix: str) -> AfterValidator:
    """Make a validator that requires `pattern`. Its error says `what`, and never the text."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise mistake(f"is not {what}", fix)
        return text

    return AfterValidator(check)


Url = Annotated[
    str,
    spelt(
        r"https?://[^\s@]+",
        "an http or https address without a password",
        "Write it as https://HOST or http://HOST:PORT. Keys go into the Secret or the environment.",
    ),
]


def _encodable(text: str) -> str:
    if text.isascii():
        return text
    # JSON and YAML both let "\ud83d\ude00" through as two halves; a lone half is not text.
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise mistake(
            "holds bytes or escapes that are not Unicode text", "Send it as UTF-8."
        ) from None


Text = Annotated[str, AfterValidator(_encodable)]
Lowered = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Typed(BaseModel):
    """A frozen record that refuses unknown fields. A field left blank takes its default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )
    foreign_names: ClassVar[Mapping[str, str]] = {}
    """Maps other tools' names for settings to the fix to show. See `same_as` and `unsupported`."""
    blank_texts: ClassVar[tuple[str, ...]] = ()
    """Texts that leave a field blank, as None does."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if not cls.blank_texts and NoneType not in map(type, data.values()):
            return data
        blank = {k for k, v in data.items() if v in cls.blank_texts or v is None}
        return {k: v for k, v in data.items() if k not in blank or k not in cls.model_fields}

    @field_validator("*", mode="before")
    @classmethod
    def _takes_no_boolean_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        """Or `grace_hours: false`, meant as never, would be 0: at once."""
        if isinstance(value, bool) and is_number(cls.model_fields[str(info.field_name)].annotation):
            raise mistake(f"is {str(value).lower()}", "Give a number, or leave the field out.")
        return value


class TypedSettings(Typed):
    """Settings that are pasted from Python, whose `None` is blank."""

    blank_texts: ClassVar[tuple[str, ...]] = ("None",)


T = TypeVar("T", bound=Typed)


def same_as(field: str, names: str) -> dict[str, str]:
    """Make `foreign_names` entries that point each of the space-separated `names` to `field`."""
    return dict.fromkeys(names.split(), f"Did you mean `{field}`?")


def unsupported(names: str, instead: str = "Remove it.") -> dict[str, str]:
    """Make `foreign_names` entries for space-separated `names` that have no field here."""
    return {name: f"`{name}` is unsupported. {instead}" for name in names.split()}


def validated(model: type[T], data: Any) -> T:
    """Build `model` from `data`, or refuse with its problems, up to a hundred at once."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [_problem(model, item) for item in error.errors()[:_MOST_PROBLEMS]]
        raise RefusedError.of(problems) from None


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1)), None)


def bare(annotation: Any) -> Any:
    """Return a type without its validators, and without `| None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return bare(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation


def is_number(annotation: Any) -> bool:
    return bare(annotation) in (int, float)


def _problem(model: type[Typed], error: ErrorDetails) -> Problem:
    # Tags such as <templates> name a union's branch, which is not something the user wrote.
    parts = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    field = ".".join(parts) or "the document"
    if error["type"] == "mistake":
        context = error["ctx"]
        subject = f"`{field}`" if parts else "The document"
        return Problem(context["code"], f"{subject} {context['said']}.", context["fix"])
    if error["type"] == "missing":
        return Problem("missing_field", f"`{field}` is required.", f"Add `{field}`.")
    if error["type"] == "extra_forbidden":
        fix = _fix_for_unknown(model, parts)
        return Problem("unknown_field", f"`{field}` is not a known field.", fix)
    reason = error["msg"].removeprefix("Input ").removeprefix("String ").removeprefix("List ")
    if error["type"] == "model_type":
        reason = "should be a mapping of fields"
    # Unquoted, YAML reads `User:` and `{bot_name}` as mappings.
    fix = (
        "Put the text in double quotes."
        if error["type"] == "string_type"
        else f"Correct `{field}`."
    )
    return Problem("invalid_field", f"`{field}` {reason}; it is {error['input']!r:.80}.", fix)


def _fix_for_unknown(model: type[Typed], parts: list[str]) -> str:
    """Suggest a fix for an unknown field: another tool's name first, then the nearest field."""
    *parents, word = (part for part in parts if not part.isdigit() or part is parts[-1])
    siblings = {p[-1]: p for p in _paths(model, into_lists=True) if p[:-1] == parents}
    anywhere = {p[-1]: p for p in reversed(list(_paths(model, into_lists=False)))}
    # A strict cutoff: this is for slips, and a name that only looks alike means something else.
    spelling = difflib.get_close_matches(
        word.lower(), [*model.foreign_names, *anywhere], n=1, cutoff=0.85
    )
    is_short_for_sibling = parents and any(name.startswith(f"{word}_") for name in siblings)
    if spelling and spelling[0] not in anywhere and not is_short_for_sibling:
        return model.foreign_names[spelling[0]]
    begun = (path for name, path in anywhere.items() if len(word) > 3 and name.startswith(word))
    guess = (
        anywhere.get(word)
        or siblings.get(nearest(word, siblings) or "")
        or next(begun, None)
        or anywhere.get(nearest(word, anywhere) or "")
    )
    if guess:
        return f"Did you mean `{'.'.join(guess)}`?"
    return f"Remove it. The fields here are {listed(siblings, 20)}."


def _paths(model: type[Typed], *, into_lists: bool) -> Iterable[list[str]]:
    for name, field in model.model_fields.items():
        yield [name]
        if into_lists or get_origin(field.annotation) is not list:
            for inner in _records_in(field.annotation):
                yield from ([name, *path] for path in _paths(inner, into_lists=into_lists))


def _records_in(annotation: Any) -> Iterable[type[Typed]]:
    if isinstance(annotation, type) and issubclass(annotation, Typed):
        yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _records_in(argument)
