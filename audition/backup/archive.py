"""The backup's format: a tar that starts with a header, followed by the SHA-256 of the tar.

`tar` reads it as it is. The hash is checked before anything is unpacked.
"""

import hashlib
import io
import os
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ValidationError

from audition.base.errors import RefusedError
from audition.registry.database import REVISION

FORMAT_VERSION = 1
HEADER = "audition-backup.json"
REGISTRY = "registry.db"
PREFECT = "prefect/prefect.db"
# Two name the original's processes, which `down` in the copy would then end. One is only copies.
NEVER_CARRIED = ("stack", "services", "node-cache")

_CHUNK = 1 << 20
_SEAL_BYTES = len("sha256:\n") + 64
_MAX_HEADER_BYTES = 64 << 20


class Versions(BaseModel):
    """The part of the header that every format has."""

    format_version: int = FORMAT_VERSION
    release: str
    revision: str


class BackupHeader(Versions):
    taken_at: datetime
    submissions: int
    store: str
    """Where the folder store lies in the backup, and so in a restored home."""
    moves: dict[str, str]
    """For each folder of the original that was taken, where it lies in the backup."""
    buckets: list[str]
    """The S3 stores that the original uses. They are not in the backup."""
    missing: list[str]
    notes: list[str]


def this_release() -> str:
    return metadata.version("audition")


def write_archive(file: Path, header: BackupHeader, members: Mapping[str, IO[bytes]]) -> None:
    """Write a new file, which only its owner can read."""
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "wb") as output:
        hashing = _Hashing(output)
        with tarfile.TarFile(fileobj=cast("Any", hashing), mode="w", copybufsize=_CHUNK) as tar:
            text = header.model_dump_json(indent=2).encode()
            tar.addfile(_entry(HEADER, len(text), header.taken_at.timestamp()), io.BytesIO(text))
            for name, source in members.items():
                found = os.fstat(source.fileno())
                tar.addfile(_entry(name, found.st_size, found.st_mtime, found.st_mode), source)
        output.write(_seal(hashing.digest.hexdigest()))
        output.flush()
        os.fsync(descriptor)


def starts_as_backup(source: IO[bytes]) -> bool:
    return os.pread(source.fileno(), len(HEADER) + 1, 0) == HEADER.encode() + b"\0"


@dataclass(frozen=True)
class Archive:
    """A backup that has been found whole and safe to unpack."""

    header: BackupHeader
    _tar: tarfile.TarFile
    _members: list[tarfile.TarInfo]

    @classmethod
    def checked(cls, file: Path, source: IO[bytes]) -> "Archive":
        """Read all of `source`, which is `file` opened, and refuse it unless it can be restored."""
        if not starts_as_backup(source):
            raise RefusedError(
                "not_a_backup",
                f"{file} is not a backup of Audition's.",
                "Give a file that `audition backup` wrote. If you compressed it, undo that first.",
            )
        try:
            tar = tarfile.TarFile(fileobj=source)
            first = cast("tarfile.TarInfo", tar.next())
            source.seek(first.offset_data)
            text = source.read(min(first.size, _MAX_HEADER_BYTES))
            _refuse_newer(file, Versions.model_validate_json(text))  # Its seal may be another.
            if not _is_sealed(source):
                raise _damaged(file, "it is cut off, or its bytes have changed")
            header, members = BackupHeader.model_validate_json(text), tar.getmembers()[1:]
        except (tarfile.TarError, ValidationError, InvalidVersion):
            raise _damaged(file, "it is cut off, or its bytes have changed") from None
        if fault := _fault(header, members):
            raise _damaged(file, fault)
        return cls(header, tar, members)

    @property
    def unpacked_bytes(self) -> int:
        return sum(member.size for member in self._members)

    def unpack(self, folder: Path) -> None:
        for member in self._members:
            path = folder / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=member.mode & 0o755 | 0o600, exist_ok=False)
            with path.open("wb") as output:
                shutil.copyfileobj(cast("IO[bytes]", self._tar.extractfile(member)), output, _CHUNK)
                output.flush()
                os.fsync(output.fileno())
            with suppress(OverflowError):
                os.utime(path, (member.mtime, member.mtime))


class _Hashing:
    """Passes on what is written, and hashes it."""

    def __init__(self, output: IO[bytes]) -> None:
        self._output, self.tell, self.digest = output, output.tell, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._output.write(data)


def _entry(name: str, size: int, mtime: float, mode: int = 0o600) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mtime, entry.mode = size, int(mtime), mode & 0o777
    return entry


def _seal(digest: str) -> bytes:
    return f"sha256:{digest}\n".encode()


def _is_sealed(source: IO[bytes]) -> bool:
    left, digest = source.seek(0, os.SEEK_END) - _SEAL_BYTES, hashlib.sha256()
    source.seek(0)
    while left > 0 and (chunk := source.read(min(left, _CHUNK))):
        digest.update(chunk)
        left -= len(chunk)
    return source.read() == _seal(digest.hexdigest())


def _refuse_newer(file: Path, found: Versions) -> None:
    if (
        found.format_version > FORMAT_VERSION
        or found.revision > REVISION
        or Version(found.release) > Version(this_release())
    ):
        raise RefusedError(
            "backup_too_new",
            f"A newer Audition wrote {file}: release {found.release}, with format "
            f"{found.format_version} and registry {found.revision:.20}. This is {this_release()}.",
            "Upgrade Audition, then restore it.",
        )


def _fault(header: BackupHeader, members: list[tarfile.TarInfo]) -> str | None:
    """Say what is in the archive that `audition backup` never writes, if anything."""
    names = {member.name for member in members}
    for name in (*names, *{header.store, *header.moves.values()} - {"."}):
        parts = name.split("/")
        if {"", ".", ".."} & set(parts) or "\0" in name or parts[0] in NEVER_CARRIED:
            return f"it has the path {name!r:.200}, which is no place for a restored file"
    for member in members:
        if not member.isreg() or member.issparse():
            return f"{member.name!r:.200} is not a plain file"
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    if len(names) < len(members) or names & folders:
        return "it has a path twice"
    return None if REGISTRY in names else "it has no registry"


def _damaged(file: Path, reason: str) -> RefusedError:
    return RefusedError(
        "backup_damaged",
        f"{file} cannot be restored: {reason}. Nothing was written.",
        "Copy it again from where it was made, or use another backup.",
    )
