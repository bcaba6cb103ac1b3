"""From what a user hands over (a finetune file, or its fields) to checked settings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from audition.base.errors import Problem, RefusedError
from audition.inputs.document import read_fields
from audition.inputs.fields import validated
from audition.submission import Submission
from audition.submission.schema import REVISION_FIELDS
from audition.training.settings import Finetune

FinetuneSource = str | os.PathLike[str] | Mapping[str, Any] | Finetune

_LIBRARIES = ("peft", "trl", "bitsandbytes", "datasets", "pyarrow")


def read_finetune(source: FinetuneSource) -> Finetune:
    """Paths come back absolute. In a file they start from its folder, or else from here."""
    if isinstance(source, Finetune):
        source = source.model_dump(mode="json")
    if isinstance(source, Mapping):
        fields, start = dict(source), Path.cwd()
    else:
        path = Path(_expanded(source))
        fields, start = read_fields(path), path.parent
    _anchor(fields, ("base_model", "dataset"), start)
    if (output := _text(fields.get("output_dir"))) and "://" not in output:
        fields["output_dir"] = _absolute(start, output)
    if isinstance(submit := fields.get("submit"), bool):
        fields["submit"] = {} if submit else None
    elif isinstance(submit, Mapping):
        fields["submit"] = dict(submit)
        _anchor(fields["submit"], tuple(REVISION_FIELDS), start)
    problems = _submit_problems(fields)
    try:
        finetune = validated(Finetune, fields)
    except RefusedError as error:
        raise RefusedError.of([*error.problems, *problems]) from None
    if problems:
        raise RefusedError.of(problems)
    return finetune


def refuse_without_extra() -> None:
    if missing := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise RefusedError(
            "extra_missing",
            f"Fine-tuning needs libraries that are not installed: {', '.join(missing)}.",
            'Install Audition with its `finetune` extra: `pip install ".[finetune]"`.',
        )


def _submit_problems(fields: Mapping[str, Any]) -> list[Problem]:
    if not isinstance(submit := fields.get("submit"), dict):
        return []
    result = "reward_repo" if _text(fields.get("objective")).lower() == "reward" else "model_repo"
    try:
        validated(Submission, {**submit, result: "owner/name"})
    except RefusedError as error:
        return [replace(p, message=f"Under `submit`: {p.message}") for p in error.problems]
    return []


def _anchor(fields: dict[str, Any], names: tuple[str, ...], start: Path) -> None:
    for name in names:
        if text := _text(fields.get(name)):
            paths = (_absolute(folder, text) for folder in (start, Path.cwd()))
            fields[name] = next((path for path in paths if os.access(path, os.F_OK)), text)


def _text(value: object) -> str:
    text = os.fspath(value).strip() if isinstance(value, str | os.PathLike) else ""
    return "" if text == "None" or "\0" in text else text


def _absolute(start: Path, path: str) -> str:
    return os.path.abspath(start / _expanded(path))  # noqa: PTH100 (a link keeps its name)


def _expanded(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises on "~nobody")
