"""Pins a repo to a commit and chooses its files. This proves access, so it is never cached."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from audition.base.errors import Problem, RefusedError
from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.prequantized import method_of, take_settings
from audition.checkpoint.reading.selection import ADAPTER_CONFIG, MODEL_CARD, select
from audition.checkpoint.reading.source import HubAccess, fingerprinted
from audition.checkpoint.recipe import Plain, SourceFile
from audition.records import human_bytes
from audition.submission.location import checked_location, is_folder, is_on_hub, split_hub_url

MAX_SIDE_FILE_BYTES = 100_000_000
LFS_POINTER = b"version https://git-lfs"


class Snapshot(Plain):
    location: str
    commit: str
    side_files: dict[str, SourceFile]
    weights: list[SourceFile]
    notes: list[str]
    problems: list[Problem]
    base: "Snapshot | None" = None
    """For an adapter, the model that it applies to."""
    card: SourceFile | None = None
    """The model card, which is read only to explain a refusal."""
    private: bool = Field(default=False, exclude=True)

    @property
    def is_public(self) -> bool:
        """Whether it is a public repo on the Hub, as is any base of it. A folder is not."""
        is_own_public = is_on_hub(self.location) and not self.private
        return is_own_public and (self.base is None or self.base.is_public)

    def commits(self) -> dict[str, str]:
        own = {self.location: self.commit} if self.commit else {}
        return {**(self.base.commits() if self.base else {}), **own}


def pin(
    location: str,
    revision: str,
    access: HubAccess,
    *,
    pinned: Mapping[str, str],
    fingerprint: bool = True,
    as_base: bool = False,
) -> Snapshot:
    """Take a snapshot of a repo at `revision`, or at its commit in `pinned` if it has one."""
    listing = open_source(location, access).listing(pinned.get(location, revision))
    files = listing.files
    chosen = select(location, files.keys(), lambda name: read_json(files[name], access))
    # Anyone may list a gated repo; only reading a file proves access.
    config = ADAPTER_CONFIG if chosen.is_adapter else "config.json"
    if config in files:
        read_side_file(files[config], access)
    if chosen.problems:
        chosen.problems = _refused_format(location, files, access) or chosen.problems
    base = None
    if chosen.is_adapter and as_base:
        raise RefusedError("adapter_base_unavailable", f"{location} is an adapter itself.", "")
    if chosen.is_adapter:
        base = _pin_base(location, read_json(files[config], access), access, pinned, fingerprint)

    def described(name: str) -> SourceFile:
        return fingerprinted(files[name]) if fingerprint and not chosen.problems else files[name]

    return Snapshot(
        location=location,
        commit=listing.commit,
        side_files={name: described(name) for name in chosen.side_files},
        weights=[described(name) for name in chosen.weights],
        notes=chosen.notes,
        problems=chosen.problems,
        base=base,
        card=files.get(MODEL_CARD),
        private=listing.private,
    )


def read_side_file(file: SourceFile, access: HubAccess) -> bytes:
    if file.size > MAX_SIDE_FILE_BYTES:
        raise corrupt(file, f"is over the {human_bytes(MAX_SIDE_FILE_BYTES)} allowed for its kind")
    data = open_source(file.location, access).read(file)
    refuse_lfs_pointer(file, data)
    return data


def read_json(file: SourceFile, access: HubAccess) -> dict[str, Any]:
    return parse_json(file, read_side_file(file, access))


def parse_json(file: SourceFile, data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise corrupt(file, f"is not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise corrupt(file, "is not a JSON object")
    return document


def corrupt(file: SourceFile, reason: str) -> RefusedError:
    return RefusedError(
        "file_corrupt", f"{file.name} in {file.location} {reason}.", "Upload the file again."
    )


def refuse_lfs_pointer(file: SourceFile, start: bytes) -> None:
    if start.startswith(LFS_POINTER):
        raise RefusedError(
            "lfs_pointer",
            f"{file.name} in {file.location} is a Git LFS pointer, not the file itself.",
            "Run `git lfs pull` in the folder, and upload the real file if it came from there.",
        )


def _refused_format(repo: str, files: Mapping[str, SourceFile], access: HubAccess) -> list[Problem]:
    """Look for an unsupported quantization, which explains best why no weights were found."""
    try:
        config = read_json(files["config.json"], access) if "config.json" in files else {}
        method_of(repo, config, take_settings(config, files, lambda n: read_json(files[n], access)))
    except RefusedError as error:
        return [p for p in error.problems if p.code == "unsupported_quantization"]
    return []


def _pin_base(
    adapter: str,
    config: Mapping[str, Any],
    access: HubAccess,
    pinned: Mapping[str, str],
    fingerprint: bool,
) -> Snapshot:
    name = str(config.get("base_model_name_or_path") or "").strip()
    revision = str(config.get("revision") or "main")
    try:
        location = _base_location(adapter, name)
        return pin(location, revision, access, pinned=pinned, fingerprint=fingerprint, as_base=True)
    except RefusedError as error:
        raise RefusedError(
            "adapter_base_unavailable",
            f"{adapter} is an adapter, and its base {name!r:.200} cannot be had: {error.message}",
            "Set base_model_name_or_path in adapter_config.json to a full model on the Hub that "
            "you can read, or upload the merged model.",
        ) from None


def _base_location(adapter: str, name: str) -> str:
    if name and is_folder(adapter):
        for start in (Path(adapter), Path(adapter).parent):
            if len(name) < 255 and (start / name / "config.json").is_file():
                return str((start / name).resolve())
    try:
        location = checked_location((split_hub_url(name) or (name,))[0])
    except ValueError:
        raise RefusedError("invalid_repo", "That is not a Hub repo id.", "") from None
    # A repo on the Hub must not be able to make this machine read one of its own folders.
    if is_folder(location) and not is_folder(adapter):
        raise RefusedError("invalid_repo", "That is a folder on the author's machine.", "")
    if is_on_hub(adapter) and not is_on_hub(location):
        raise RefusedError("invalid_repo", "That is in the author's store.", "")
    return location
