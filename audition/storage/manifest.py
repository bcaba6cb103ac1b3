"""The list of an artifact's files. It is written last: no manifest, no artifact."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from audition.errors import PermanentError, listed
from audition.records import Quality
from audition.storage.store import Store

MANIFEST = "manifest.json"


class StoredFile(BaseModel):
    name: str
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(name=path.name, size=path.stat().st_size, sha256=digest)


class Manifest(BaseModel):
    format_version: int
    key: str
    role: str
    sources: list[dict[str, Any]]
    quantization: dict[str, Any] | None
    quality: Quality | None
    files: list[StoredFile]

    def write(self, folder: Path) -> Path:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2), encoding="utf-8")
        return folder / MANIFEST


def is_complete(store: Store, prefix: str) -> bool:
    """Whether the manifest is there, with every file at its size. Hashes are a service's job."""
    manifest = _parsed(store.read(prefix, MANIFEST))
    sizes = store.sizes(prefix)
    return manifest is not None and all(sizes.get(f.name) == f.size for f in manifest.files)


def verify(folder: Path) -> None:
    """Refuse an artifact that differs from its manifest in any byte."""
    path = folder / MANIFEST
    manifest = _parsed(path.read_bytes() if path.is_file() else None)
    if damaged := list(_damaged(manifest.files, folder)) if manifest else [MANIFEST]:
        raise PermanentError(
            "artifact_corrupt",
            f"The stored files in {folder.as_uri()}/ are missing or damaged: {listed(damaged)}.",
            "Redeploy, which converts the model again.",
        )


def _damaged(files: Iterable[StoredFile], folder: Path) -> Iterable[str]:
    for file in files:
        path = folder / file.name
        if not path.is_file() or StoredFile.of(path) != file:
            yield file.name


def _parsed(data: bytes | None) -> Manifest | None:
    try:
        return Manifest.model_validate_json(data or b"")
    except ValidationError:
        return None
