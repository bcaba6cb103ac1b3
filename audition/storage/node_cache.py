"""The copies of artifacts that a node keeps for its services, within a size.

Each copy is a folder, on which whoever uses it holds a shared lock. A lock goes with its process,
and works between pods, so a killed service pins nothing and a running one is never robbed.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from audition.storage.address import StoreAddress
from audition.storage.folder import remove_folder

_NAME_LENGTH = 32
_ORIGIN, _FILES, _LOCK = "origin.json", "files", "lock"


class CacheSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    folder: Path
    limit_bytes: int
    free_share: float = 0
    """Copies that nobody uses make way while less than this share of the disk is free."""


class Origin(BaseModel):
    """The stored artifact of which a folder is a copy."""

    uri: str
    store: StoreAddress
    size: int


@dataclass(frozen=True)
class CachedCopy:
    folder: Path
    origin: Origin
    last_used: float

    @property
    def missing_bytes(self) -> int:
        return max(0, self.origin.size - _bytes_in(self.folder / _FILES))


def cache_name(uri: str) -> str:
    """Name an artifact's copy. Each build has a URI of its own, so a name means the same bytes."""
    return hashlib.sha256(uri.encode()).hexdigest()[:_NAME_LENGTH]


class NodeCache:
    """One user's view of the cache. What it holds stays until `close`, or its process ends."""

    def __init__(self, spec: CacheSpec) -> None:
        self._spec, self._root = spec, spec.folder
        self._held: dict[str, ExitStack] = {}

    def hold(self, origin: Origin) -> Path | None:
        """Reserve room for the artifact. Returns its files' folder, or None if it does not fit."""
        folder = self._root / cache_name(origin.uri)
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(self._root / _LOCK):
            others = [each for each in self._copies() if each.folder != folder]
            busy = [each for each in others if _is_used(each.folder)]
            idle = [each for each in others if each not in busy]
            room = self._spec.limit_bytes - sum(each.origin.size for each in busy) - origin.size
            if room >= 0:
                self._shrink(idle, room)
            # Even if it does not fit, since the service's own copy lies on the same disk.
            missing = CachedCopy(folder, origin, 0).missing_bytes if room >= 0 else origin.size
            if missing:
                missing += sum(each.missing_bytes for each in busy)
                self._free_disk(idle, missing)
            if room < 0 or missing > shutil.disk_usage(self._root).free:
                return None
            folder.mkdir(mode=0o700, exist_ok=True)
            if origin.uri not in self._held:
                self._held[origin.uri] = held = ExitStack()
                held.enter_context(_locked(folder / _ORIGIN, fcntl.LOCK_SH))
            # In place, since the lock is on this very file. It is read only under the cache's lock.
            (folder / _ORIGIN).write_text(origin.model_dump_json(), encoding="utf-8")
            (folder / _FILES).mkdir(exist_ok=True)
            return folder / _FILES

    def writing(self, uri: str) -> AbstractContextManager[None]:
        """Take a turn at filling a copy that is held, so that the node downloads a file once."""
        return _locked(self._root / cache_name(uri) / _LOCK)

    def has(self, name: str) -> bool:
        """Whether any of an artifact's files are here. `name` is its `cache_name`."""
        return any(each.name == name and _bytes_in(each / _FILES) for each in self._folders())

    def discard(self, uri: str) -> None:
        """Let go of a copy, and remove it unless another service uses it."""
        self._held.pop(uri, ExitStack()).close()
        with _locked(self._root / _LOCK):
            if not _is_used(folder := self._root / cache_name(uri)):
                remove_folder(folder)

    def sweep(self, is_wanted: Callable[[CachedCopy], bool]) -> list[str]:
        """Remove the unused copies that are unwanted, or over the limits. Returns their URIs."""
        if not self._folders():
            return []
        with _locked(self._root / _LOCK):
            before = [each for each in self._copies() if not _is_used(each.folder)]
        # Outside the lock, since the answer may have to come from the store.
        unwanted = [each.folder for each in before if not is_wanted(each)]
        with _locked(self._root / _LOCK):
            for folder in unwanted:
                if not _is_used(folder):
                    remove_folder(folder)
            copies = self._copies()
            busy = [each for each in copies if _is_used(each.folder)]
            idle = [each for each in copies if each not in busy]
            self._shrink(idle, self._spec.limit_bytes - sum(each.origin.size for each in busy))
            self._free_disk(idle, sum(each.missing_bytes for each in busy))
            return [each.origin.uri for each in before if not each.folder.exists()]

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].close()

    def _folders(self) -> list[Path]:
        return list(self._root.glob("[0-9a-f]" * _NAME_LENGTH))

    def _copies(self) -> list[CachedCopy]:
        """List the copies, least recently used first. What a kill has left half made is removed."""
        copies = []
        for folder in self._folders():
            try:
                origin = Origin.model_validate_json((folder / _ORIGIN).read_bytes())
                copies.append(CachedCopy(folder, origin, (folder / _ORIGIN).stat().st_mtime))
            except (FileNotFoundError, ValidationError):
                if not _is_used(folder):
                    remove_folder(folder)
        return sorted(copies, key=lambda each: each.last_used)

    def _shrink(self, idle: list[CachedCopy], most_bytes: int) -> None:
        while idle and sum(each.origin.size for each in idle) > most_bytes:
            remove_folder(idle.pop(0).folder)

    def _free_disk(self, idle: list[CachedCopy], coming_bytes: int) -> None:
        spare = self._spec.free_share * shutil.disk_usage(self._root).total
        while idle and shutil.disk_usage(self._root).free < coming_bytes + spare:
            remove_folder(idle.pop(0).folder)


@contextmanager
def _locked(file: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    # Not filelock, which has no shared locks.
    with file.open("ab") as opened:
        fcntl.flock(opened, how)
        yield


def _is_used(folder: Path) -> bool:
    """Tell whether anyone holds the copy. If so, date it now: a killed service cannot do that."""
    try:
        with (folder / _ORIGIN).open("rb") as origin:
            fcntl.flock(origin, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.utime(folder / _ORIGIN)
        return True
    except FileNotFoundError:
        pass
    return False


def _bytes_in(folder: Path) -> int:
    total = 0
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):  # A download is renamed as it ends.
            total += file.stat().st_size
    return total
