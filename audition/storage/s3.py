"""An artifact store in an S3 bucket."""

import logging
import re
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config
from botocore.exceptions import ClientError

from audition.storage.manifest import MANIFEST, StoredFile, listed_files, verify
from audition.storage.s3_contents import BucketContents
from audition.storage.s3_errors import ABSENT, NO_BUCKET, code_of, ignoring, status_of, translated
from audition.storage.store import checked_prefix

PART_BYTES = 16 << 20

_PARTS_AT_ONCE, _FILES_AT_ONCE = 8, 4
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=_PARTS_AT_ONCE,
    preferred_transfer_client="classic",
)

_logger = logging.getLogger(__name__)


def s3_client(session: Any, **parameters: Any) -> Any:
    """Make an S3 client from a boto3 session. `parameters` go to its `client` method."""
    # Several stores other than AWS's refuse the checksums that boto3 adds of its own accord.
    checksums = "when_required" if parameters.get("endpoint_url") else "when_supported"
    config = Config(
        connect_timeout=10,
        max_pool_connections=_PARTS_AT_ONCE * _FILES_AT_ONCE,
        retries={"mode": "standard", "max_attempts": 3},
        request_checksum_calculation=checksums,
        response_checksum_validation=checksums,
    )
    if given := parameters.pop("config", None):
        config = config.merge(given)
    return session.client("s3", config=config, **parameters)


class S3Store:
    def __init__(self, client: Any, bucket: str, root: str = "") -> None:
        self._s3, self._bucket, self._root = client, bucket, f"{root}/" if root else ""
        self.server = str(client.meta.endpoint_url)
        self.root_uri = f"s3://{bucket}/{root}".removesuffix("/")

    def put(self, prefix: str, file: Path) -> None:
        with self._translated():
            with ignoring(NO_BUCKET):
                return self._upload(file, self._key(prefix, file.name))
            self.create_bucket()
            return self._upload(file, self._key(prefix, file.name))

    def read(self, prefix: str, name: str) -> bytes | None:
        return self._get(self._key(prefix, name))

    def sizes(self, prefix: str) -> Mapping[str, int]:
        return {name: size for name, (size, _) in self.versions(prefix).items()}

    def versions(self, prefix: str) -> Mapping[str, tuple[int, str]]:
        """Return the size and ETag of each file under a prefix, by name."""
        start = self._key(prefix)
        with self._translated():
            files = self._contents(start).files()
        return {
            each["Key"][len(start) :]: (each["Size"], each["ETag"].strip('"')) for each in files
        }

    def written(self, prefix: str) -> Mapping[str, datetime]:
        start = self._key(prefix)
        with self._translated():
            files = self._contents(start).files()
        return {each["Key"][len(start) :]: each["LastModified"] for each in files}

    def read_part(self, prefix: str, name: str, start: int, end: int) -> bytes | None:
        return self._get(self._key(prefix, name), Range=f"bytes={start}-{end - 1}")

    def download(
        self, prefix: str, name: str, path: Path, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        """Copy a file to `path`, if it exists. `progress` is told the bytes so far."""
        done, lock = 0, threading.Lock()

        def advance(more: int) -> None:
            nonlocal done
            with lock:
                done += more
                progress(done)

        key = self._key(prefix, name)
        with self._translated(), ignoring(ABSENT):
            try:
                self._s3.download_file(
                    self._bucket, key, str(path), Callback=advance, Config=_TRANSFER
                )
            except ClientError as error:
                # It may start with a HEAD, whose refusal has no body to name the cause.
                if status_of(error) not in (400, 403) or self._get(key, Range="bytes=0-0"):
                    raise

    def prefixes(self) -> Mapping[str, datetime]:
        contents = self._contents(self._root)
        with self._translated():
            files = contents.files() + (contents.versions() or [])
            # A delete marker has no size, and is no write.
            writes = [(each["LastModified"], each["Key"]) for each in files if "Size" in each]
            writes += [(each["Initiated"], each["Key"]) for each in contents.uploads() or ()]
        shape = re.compile(rf"{re.escape(self._root)}([^/]+/[^/]+)/")
        return {found[1]: at for at, key in sorted(writes) if (found := shape.match(key))}

    def delete(self, prefix: str) -> str | None:
        contents = self._contents(self._key(prefix))
        with self._translated():
            # The manifest goes first, so that a delete which is cut short leaves no artifact.
            reasons = [contents.delete(self._key(prefix, MANIFEST)), contents.abort_uploads()]
        return self._noted(prefix, " ".join(filter(None, reasons)))

    def delete_files(self, prefix: str, names: Collection[str]) -> None:
        if keys := {self._key(prefix, name) for name in names}:
            with self._translated():
                self._noted(prefix, self._contents(self._key(prefix)).delete(min(keys), keys))

    def uri(self, prefix: str) -> str:
        return f"{self.root_uri}/{checked_prefix(prefix)}"

    def prefix_of(self, uri: str) -> str | None:
        """Return the prefix that a URI names, or None if it is not within this store."""
        root = f"{self.root_uri}/"
        return uri.removeprefix(root) if uri.startswith(root) else None

    def fetch(self, prefix: str, folder: Path) -> int:
        """Copy an artifact into `folder`, and verify it. Returns the bytes that it downloaded.

        Files that are there intact are kept.
        """
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).write_bytes(self.read(prefix, MANIFEST) or b"")
        downloaded = []

        def fetched(file: StoredFile) -> bool:
            if file.is_in(folder):
                return True
            (folder / file.name).unlink(missing_ok=True)  # Or it takes its room twice over.
            self.download(prefix, file.name, folder / file.name)
            downloaded.append(file.size)
            return file.is_in(folder)

        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            intact = list(pool.map(fetched, listed_files(folder)))
        if not (intact and all(intact)):
            verify(folder, self.uri(prefix))
        return sum(downloaded)

    def create_bucket(self) -> bool:
        """Create the bucket unless it exists. Returns whether it was missing."""
        with self._translated():
            with ignoring(NO_BUCKET):
                # Not `head_bucket`, which a policy that is limited to a prefix denies.
                self._s3.list_objects_v2(Bucket=self._bucket, Prefix=self._root, MaxKeys=1)
                return False
            region, where = self._s3.meta.region_name, {}
            if region not in (None, "us-east-1", "aws-global", "auto"):
                where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            with ignoring(("BucketAlreadyOwnedByYou",)):
                self._s3.create_bucket(Bucket=self._bucket, **where)
            return True

    def _get(self, key: str, **options: str) -> bytes | None:
        with self._translated(), ignoring(ABSENT):
            try:
                found = self._s3.get_object(Bucket=self._bucket, Key=key, **options)
                return bytes(found["Body"].read())
            except ClientError as error:
                # AWS says this of a missing file too, to keys that may not list the whole bucket.
                if code_of(error) != "AccessDenied" or not self._is_missing(key):
                    raise
        return None

    def _is_missing(self, key: str) -> bool:
        with suppress(ClientError):
            return all(each["Key"] != key for each in self._contents(key).files())
        return False

    def _upload(self, file: Path, key: str) -> None:
        with create_transfer_manager(self._s3, _TRANSFER) as transfers:
            transfers.upload(str(file), self._bucket, key).result()

    def _noted(self, prefix: str, kept: str | None) -> str | None:
        if kept:
            _logger.warning("The space of %s was not freed. %s", self.uri(prefix), kept)
        return kept or None

    def _contents(self, start: str) -> BucketContents:
        return BucketContents(self._s3, self._bucket, start)

    def _key(self, prefix: str, name: str = "") -> str:
        # With its slash, or v1 would match v11.
        return f"{self._root}{checked_prefix(prefix)}/{name}"

    def _translated(self) -> AbstractContextManager[None]:
        return translated(self._bucket, self.server)
