"""The list of an artifact's files. It is written last: no manifest, no artifact."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from audition.base.errors import PermanentError, listed
from audition.records import Quality
from audition.storage.store import Store

MANIFEST = "manifest.json"


class StoredFile(BaseModel):
    name: str = Field(pattern=r"^[^/.][^/]*$")
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(name=path.name, size=path.stat().st_size, sha256=digest)

    def is_in(self, folder: Path) -> bool:
        return (folder / self.name).is_file() and StoredFile.of(folder / self.name) == self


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
    """Whether the manifest is there, with every file at its size. Hashes are not checked."""
    manifest = _parsed(store.read(prefix, MANIFEST))
    sizes = store.sizes(prefix)
    return manifest is not None and all(sizes.get(f.name) == f.size for f in manifest.files)


def verify(folder: Path, uri: str | None = None) -> None:
    """Refuse an artifact, or a copy of the one at `uri`, that differs from its manifest."""
    files = listed_files(folder)
    damaged = [file.name for file in files if not file.is_in(folder)] if files else [MANIFEST]
    if damaged:
        uri = uri or folder.as_uri()
        raise PermanentError(
            "artifact_corrupt",
            f"The stored files in {uri}/ are missing or damaged: {listed(damaged)}.",
            "Redeploy, which converts the model again.",
            subject=uri,
        )


def listed_files(folder: Path) -> list[StoredFile]:
    """Return the files in the folder's manifest, or none if it has no readable manifest."""
    path = folder / MANIFEST
    return files_listed_in(path.read_bytes() if path.is_file() else None)


def files_listed_in(data: bytes | None) -> list[StoredFile]:
    manifest = _parsed(data)
    return manifest.files if manifest else []


def _parsed(data: bytes | None) -> Manifest | None:
    try:
        return Manifest.model_validate_json(data or b"")
    except ValidationError:
        return None
