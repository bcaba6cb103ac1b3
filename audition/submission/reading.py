"""Reads what a user hands over (a repo id, a folder, a file or fields) as a submission."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from audition.base.errors import RefusedError
from audition.inputs.document import read_fields
from audition.inputs.fields import validated
from audition.inputs.paths import expanded, find_path
from audition.submission.formatter import PRESETS, Formatter
from audition.submission.generation import GenerationSettings
from audition.submission.location import split_hub_url
from audition.submission.read_only import read_only_names
from audition.submission.schema import REVISION_FIELDS, Submission

Source = str | os.PathLike[str] | Mapping[str, Any] | Submission

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf", ".pt")


@dataclass(frozen=True)
class Parsed:
    submission: Submission
    notes: list[str]


def read_source(
    source: Source, changes: Mapping[str, Any] | None = None, *, hub_only: bool = False
) -> Parsed:
    """Read a source and apply `changes`, keyed by dotted path or generation parameter.

    With `hub_only`, paths are refused, and `owner/name` is a Hub repo even if it is a folder too.
    """
    fields, base = _fields(source)
    notes: list[str] = []
    for field in REVISION_FIELDS:
        if field in fields and not hub_only:
            fields[field] = _anchored(fields[field], base, notes)
    for path, value in (changes or {}).items():
        if path in REVISION_FIELDS and not hub_only:
            value = _anchored(value, Path.cwd(), notes)
        prefix = ["generation_params"] if path in GenerationSettings.model_fields else []
        fields = changed(fields, [*prefix, *path.split(".")], value)
    if hub_only:
        _refuse_all_but_the_hub(fields)
    parsed = parse_submission(fields)
    if hub_only:  # Again, since an address may hide a path behind escapes.
        _refuse_all_but_the_hub(dict(parsed.submission))
    return Parsed(parsed.submission, notes + parsed.notes)


def parse_submission(fields: Mapping[str, Any]) -> Parsed:
    """Check the fields alone, without looking at the disk."""
    ignored = read_only_names(fields)
    notes = [f"Ignored the read-only fields {', '.join(ignored)}."] if ignored else []
    given = {name: value for name, value in fields.items() if name not in ignored}
    if given.get("model_name") == fields.get("submission_id"):
        # That name was only the old id, shown in place of a name.
        given.pop("model_name", None)
    submission = validated(Submission, given)
    for field in ("formatter", "reward_formatter"):
        formatter = getattr(submission, field)
        if isinstance(formatter, Formatter):
            notes += [f"{field}.{oddity}" for oddity in formatter.oddities()]
    return Parsed(submission, notes)


def _refuse_all_but_the_hub(fields: Mapping[str, Any]) -> None:
    for field in REVISION_FIELDS:
        text = str(fields.get(field) or "").strip()
        if text.startswith(("/", ".", "~")) or ("://" in text and not split_hub_url(text)):
            raise RefusedError(
                "hub_only",
                f"`{field}` is a folder or a URI, and the gateway takes only Hub repos.",
                "Upload the model to the Hub, privately if you like, and give `owner/name`.",
            )


def _fields(source: Source) -> tuple[dict[str, Any], Path]:
    """Return the source's fields, and the folder that relative paths in them start from."""
    if isinstance(source, Submission):
        return source.model_dump(), Path.cwd()
    if isinstance(source, Mapping):
        return dict(source), Path.cwd()
    if not isinstance(source, str | os.PathLike):
        raise RefusedError(
            "invalid_repo", f"{source!r:.80} is no source.", "Give a repo id, a path or a dict."
        )
    text = os.fspath(source).strip()
    path = expanded(text)
    named_as_file = path.suffix.lower() in (".yaml", ".yml", ".json") and "://" not in text
    if not text or _is_dir(path) or not (named_as_file or os.access(path, os.F_OK)):
        return {"model_repo": text}, Path.cwd()
    if path.name in ("config.json", "adapter_config.json") or path.suffix in _WEIGHT_SUFFIXES:
        raise RefusedError(
            "invalid_repo", f"{path} is one of a model's files.", f"Give its folder, {path.parent}."
        )
    return read_fields(path), path.parent


def _anchored(location: Any, base: Path, notes: list[str]) -> Any:
    """Make a location absolute if it names a folder, and else leave it as it is."""
    text = os.fspath(location).strip() if isinstance(location, str | os.PathLike) else ""
    folder = text and find_path(text, base, _is_dir)
    if folder and isinstance(location, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", text):
        notes.append(f"Read {text} as the folder {folder}. For the Hub's, write hf.co/{text}.")
    return folder or text or location


def _is_dir(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)


def changed(fields: Any, path: list[str], value: Any) -> dict[str, Any]:
    """Return `fields` with `value` merged in at `path`. A preset is spelt out first."""
    if isinstance(fields, str) and fields in PRESETS:
        fields = PRESETS[fields].model_dump()
    fields = dict(fields) if isinstance(fields, Mapping) else {}
    head, *rest = path
    if rest:
        value = changed(fields.get(head), rest, value)
    elif isinstance(value, Mapping):
        merged = fields.get(head)
        for key, inner in value.items():
            merged = changed(merged, [key], inner)
        value = merged
    return {**fields, head: value}
