"""An artifact store in a folder."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote, urlsplit

from audition.storage.store import checked_prefix


class FolderStore:
    server = None

    def __init__(self, root: Path) -> None:
        self._root, self.root_uri = root, root.as_uri().removesuffix("/")

    def put(self, prefix: str, file: Path) -> None:
        folder = self._folder(prefix)
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{file.name}.{uuid.uuid4().hex[:8]}.draft"  # Two may write at once.
        try:
            try:
                draft.hardlink_to(file)
            except OSError:  # Another file system, or one without links.
                shutil.copyfile(file, draft)
            draft.chmod(0o644)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(folder / file.name)
        finally:
            draft.unlink(missing_ok=True)

    def read(self, prefix: str, name: str) -> bytes | None:
        try:
            return (self._folder(prefix) / name).read_bytes()
        except FileNotFoundError:
            return None

    def sizes(self, prefix: str) -> Mapping[str, int]:
        return {path.name: path.stat().st_size for path in self._folder(prefix).glob("[!.]*")}

    def written(self, prefix: str) -> Mapping[str, datetime]:
        files = filter(Path.is_file, self._folder(prefix).glob("[!.]*"))
        return {path.name: last_written(path) for path in files}

    def prefixes(self) -> Mapping[str, datetime]:
        folders = filter(Path.is_dir, self._root.glob("*/*"))
        return {f"{each.parent.name}/{each.name}": last_written(each) for each in folders}

    def delete(self, prefix: str) -> None:
        folder = self._folder(prefix)
        remove_folder(folder)
        for parent in folder.relative_to(self._root).parents[:-1]:
            with contextlib.suppress(OSError):  # Not empty: another build is in there.
                (self._root / parent).rmdir()

    def delete_files(self, prefix: str, names: Collection[str]) -> None:
        for name in names:
            (self._folder(prefix) / checked_prefix(name)).unlink(missing_ok=True)

    def uri(self, prefix: str) -> str:
        return self._folder(prefix).as_uri()

    def _folder(self, prefix: str) -> Path:
        return self._root / checked_prefix(prefix)


def folder_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))


def last_written(folder: Path) -> datetime:
    """Return when anything in the folder last changed: now, if a file vanishes meanwhile."""
    try:
        newest = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
    except FileNotFoundError:
        return datetime.now(UTC)
    return datetime.fromtimestamp(newest, UTC)


def remove_folder(folder: Path) -> None:
    """Remove a tree that may be gone already, or that another process is removing too."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)
