"""Reads what a user hands over (a finetune file, or its fields) as checked settings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from audition.base.errors import Problem, RefusedError
from audition.inputs.document import read_fields
from audition.inputs.fields import validated
from audition.inputs.paths import absolute, expanded, find_path
from audition.submission import Submission
from audition.submission.schema import REVISION_FIELDS
from audition.training.settings import Finetune

FinetuneSource = str | os.PathLike[str] | Mapping[str, Any] | Finetune

_LIBRARIES = ("peft", "trl", "bitsandbytes", "datasets", "pyarrow")


def read_finetune(source: FinetuneSource) -> Finetune:
    """Read and check the settings. A file's relative paths start from the file's own folder."""
    if isinstance(source, Finetune):
        source = source.model_dump(mode="json")
    if isinstance(source, Mapping):
        fields, start = dict(source), Path.cwd()
    else:
        path = expanded(source)
        fields, start = read_fields(path), path.parent
    _anchor(fields, ("base_model", "dataset"), start)
    output, submit = _text(fields.get("output_dir")), fields.get("submit")
    if output and "://" not in output:
        fields["output_dir"] = absolute(output, start)
    if isinstance(submit, bool):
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
    submit = fields.get("submit")
    if not isinstance(submit, dict):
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
            fields[name] = find_path(text, start, os.path.exists) or text


def _text(value: object) -> str:
    text = os.fspath(value).strip() if isinstance(value, str | os.PathLike) else ""
    return "" if text == "None" or "\0" in text else text
