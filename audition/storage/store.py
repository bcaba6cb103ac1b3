"""The artifact store's side of the seam. A prefix is a folder-like name, without a final slash."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Protocol


class Store(Protocol):
    @property
    def server(self) -> str | None:
        """The address that it is reached at. None for a folder."""

    def put(self, prefix: str, file: Path) -> None:
        """Store `file` under its own name. It appears whole or not at all."""

    def read(self, prefix: str, name: str) -> bytes | None:
        """A small file's content, or None if it is not there."""

    def sizes(self, prefix: str) -> Mapping[str, int]:
        """The files under a prefix, by name."""

    def prefixes(self) -> Mapping[str, datetime]:
        """Each of two parts that has files, or unfinished uploads, and when it was last written."""

    def delete(self, prefix: str) -> None:
        """Remove all under a prefix. It is no error if there is nothing."""

    def uri(self, prefix: str) -> str: ...


def checked_prefix(prefix: str) -> str:
    if {"", ".", ".."} & set(prefix.split("/")):
        raise ValueError(f"{prefix!r} is not a prefix within the store")
    return prefix
