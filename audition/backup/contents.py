"""Chooses the files of a backup, and holds them open so that a teardown cannot take them away."""

import os
import re
import resource
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from audition.backup.archive import HEADER, NEVER_CARRIED, REGISTRY, starts_as_backup
from audition.base.home import Home
from audition.storage.manifest import MANIFEST, listed_files
from audition.training.data.pair_files import PAIRS_PREFIX
from audition.training.spec import RUNS_PREFIX

_PASSING = re.compile(
    # Builds are taken by the registry's list. A fine-tune's prepared data holds chats, and a copy
    # that had it would take the original's training job for a leftover of its own.
    rf".*/[0-9a-f]{{32}}/([0-9a-f]{{8}}-)?[0-9a-f]{{16}}|.*/{RUNS_PREFIX}/[^/]+/data"
    rf"|.*/variants/[0-9a-f]{{8}}-[^/]+|.*/\.[^/]*\.draft|.*/lost\+found"
    rf"|.*/{PAIRS_PREFIX}",
    re.DOTALL,
)


@dataclass
class Contents:
    """Open files, by their names in the backup. One that is deleted can still be read."""

    closing: ExitStack
    files: dict[str, IO[bytes]] = field(default_factory=dict)
    moves: dict[str, str] = field(default_factory=dict)
    store: str = "artifacts"

    def add(self, name: str | PurePosixPath, path: Path) -> None:
        self.files[str(name)] = self.closing.enter_context(path.open("rb"))

    def add_home(self, home: Home, store: Path, scratch: Path, registry: Path) -> None:
        """Add the home and the folder store, less databases, builds and what is only passing.

        Raises FileNotFoundError if a file goes between being listed and being opened.
        """
        self._allow_many_open_files()
        own = (*NEVER_CARRIED, HEADER, "prefect")
        skipped = {home.root, *(home.root / name for name in own), *home.root.glob("*.lock")}
        skipped |= {
            each for each in (scratch, home.root / "scratch") if not store.is_relative_to(each)
        }
        for database in (registry, home.root / REGISTRY):
            skipped |= {Path(f"{database}{end}") for end in ("", "-journal", "-wal", "-shm")}
        self._add_folder(home.root, ".", skipped)
        is_apart = any(store.is_relative_to(home.root / name) for name in own)
        if store.is_relative_to(home.root) and not is_apart:
            self.store = store.relative_to(home.root).as_posix()
            return
        while any(PurePosixPath(name).parts[0] == self.store for name in self.files):
            self.store += "-moved"
        self._add_folder(store, self.store, skipped)

    def add_builds(self, folders: Mapping[str, Path]) -> list[str]:
        """Add each build under its prefix in the store. Returns the prefixes of incomplete ones."""
        incomplete = []
        for prefix, folder in folders.items():
            place = PurePosixPath(self.store, prefix)
            self.moves[str(folder)] = str(place)
            names = []
            with suppress(FileNotFoundError):
                names = [*(file.name for file in listed_files(folder)), MANIFEST]
            for name in names:
                with suppress(FileNotFoundError):
                    self.add(place / name, folder / name)
            if len(names) < 2 or any(str(place / name) not in self.files for name in names):
                incomplete.append(prefix)
        return incomplete

    def _add_folder(self, root: Path, place: str, skipped: Collection[Path]) -> None:
        self.moves[str(root)] = place
        for path in _files(root, skipped, ()) if root.exists() else ():
            name = str(PurePosixPath(place, path.relative_to(root)))
            self.add(name, path)
            if starts_as_backup(self.files[name]):  # Or each backup would hold all earlier ones.
                del self.files[name]

    def _allow_many_open_files(self) -> None:
        """The usual limit of 1,024 would do for only a hundred models."""
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
            self.closing.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)


def _files(folder: Path, skipped: Collection[Path], above: tuple[str, ...]) -> Iterator[Path]:
    """Yield the plain files below a folder. Links are followed, unless they lead in a circle."""
    real = os.path.realpath(folder)
    for path in sorted(folder.iterdir()) if real not in above else ():
        if path in skipped or _PASSING.fullmatch(str(path)):
            continue
        if path.is_dir():
            yield from _files(path, skipped, (*above, real))
        elif path.is_file():
            yield path
