"""A prefix in a store, named by its URI: all that a job and its flow have in common."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from audition.storage import FolderStore, Manifest, Store, StoredFile
from audition.storage.address import StoreAddress
from audition.storage.fetching import verified_folder
from audition.storage.folder import folder_of
from audition.storage.manifest import MANIFEST, is_complete
from audition.submission.location import is_stored

if TYPE_CHECKING:
    from audition.storage.s3 import S3Store

FORMAT_VERSION = 1


class Place:
    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.prefix = store, prefix

    @classmethod
    def at(cls, uri: str, address: StoreAddress) -> "Place":
        """With the keys that the environment gives."""
        if not is_stored(uri):
            return cls(FolderStore(folder_of(uri).parent), folder_of(uri).name)
        return cls(_s3_store(uri, address), uri.split("/", 3)[3])

    @classmethod
    def within(cls, store: Store, uri: str) -> "Place | None":
        root = store.uri("x").removesuffix("x")
        if not uri.startswith(root):
            return None
        return cls(store, uri[len(root) :] if is_stored(uri) else _relative(uri, root))

    def __truediv__(self, name: str) -> "Place":
        return Place(self.store, f"{self.prefix}/{name}")

    @property
    def uri(self) -> str:
        return self.store.uri(self.prefix)

    def read(self, name: str) -> bytes | None:
        return self.store.read(self.prefix, name)

    def write(self, name: str, text: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_text(text, encoding="utf-8")
            self.store.put(self.prefix, Path(folder, name))

    def publish(
        self, files: Iterable[Path], key: str, role: str, sources: Iterable[dict[str, Any]] = ()
    ) -> None:
        """Store each file as it comes, and the manifest last."""
        stored = []
        for file in files:
            stored.append(StoredFile.of(file))
            self.store.put(self.prefix, file)
        self.write(MANIFEST, manifest_of(stored, key, role, sources).model_dump_json(indent=2))

    def holds(self, key: str) -> bool:
        """Whether all that was published under this key is there."""
        if not is_complete(self.store, self.prefix):
            return False
        return Manifest.model_validate_json(self.read(MANIFEST) or b"").key == key

    def fetch(self, address: StoreAddress, copy: Path) -> Path:
        return verified_folder(self.uri, address, copy)

    def delete(self) -> None:
        self.store.delete(self.prefix)


def manifest_of(
    files: list[StoredFile], key: str, role: str, sources: Iterable[dict[str, Any]]
) -> Manifest:
    return Manifest(
        format_version=FORMAT_VERSION,
        key=key,
        role=role,
        sources=list(sources),
        quantization=None,
        quality=None,
        files=files,
    )


def bucket_of(uri: str, address: StoreAddress) -> "S3Store | None":
    return _s3_store(uri, address) if is_stored(uri) else None


def _s3_store(uri: str, address: StoreAddress) -> "S3Store":
    import boto3

    from audition.storage.s3 import S3Store, s3_client

    client = s3_client(boto3.Session(region_name=address.region), endpoint_url=address.endpoint_url)
    return S3Store(client, urlsplit(uri).netloc)


def _relative(uri: str, root: str) -> str:
    return folder_of(uri).relative_to(folder_of(root)).as_posix()
