"""Resolves the paths that people type. They become absolute, since flows run in another folder."""

import os
from collections.abc import Callable
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~nobody")


def absolute(path: str | Path, start: Path) -> str:
    return os.path.abspath(start / expanded(path))  # noqa: PTH100 (a link keeps its name)


def find_path(path: str, start: Path, exists: Callable[[Path], bool]) -> str | None:
    """Return the absolute path if it exists under `start`, or else under the working folder."""
    folders = (folder for folder in (start, Path.cwd()) if exists(folder / expanded(path)))
    return next((absolute(path, folder) for folder in folders), None)
