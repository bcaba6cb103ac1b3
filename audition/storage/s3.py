"""An artifact store in an S3 bucket."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    NoCredentialsError,
    PartialCredentialsError,
)

from audition.base.errors import PlatformError, TransientError, listed, summary
from audition.storage.manifest import MANIFEST, StoredFile, listed_files, verify
from audition.storage.store import checked_prefix

PART_BYTES = 16 << 20

_PARTS_AT_ONCE, _FILES_AT_ONCE = 8, 4
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=_PARTS_AT_ONCE,
    preferred_transfer_client="classic",
)
_NO_BUCKET = ("NoSuchBucket", "404")
_ABSENT = (*_NO_BUCKET, "NoSuchKey", "NoSuchUpload", "InvalidRange")
# No retry will cure these.
_DENIED_STATUSES = (301, 401, 403)
_DENIED_CODES = ("AuthorizationHeaderMalformed", "BucketAlreadyExists", "InvalidBucketName")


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
            with _ignoring(_NO_BUCKET):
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
            return {
                each["Key"][len(start) :]: (each["Size"], each["ETag"].strip('"'))
                for page in self._pages("list_objects_v2", "Contents", Prefix=start)
                for each in page
            }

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

        with self._translated(), _ignoring(_ABSENT):
            key = self._key(prefix, name)
            self._s3.download_file(self._bucket, key, str(path), Callback=advance, Config=_TRANSFER)

    def prefixes(self) -> Mapping[str, datetime]:
        with self._translated():
            files = self._pages("list_objects_v2", "Contents", Prefix=self._root)
            writes = [(each["LastModified"], each["Key"]) for page in files for each in page]
            uploads = self._pages("list_multipart_uploads", "Uploads")
            writes += [(each["Initiated"], each["Key"]) for page in uploads for each in page]
        shape = re.compile(rf"{re.escape(self._root)}([^/]+/[^/]+)/")
        return {found[1]: at for at, key in sorted(writes) if (found := shape.match(key))}

    def delete(self, prefix: str) -> None:
        start = self._key(prefix)
        with self._translated():
            # First, so that a delete which is cut short leaves no artifact.
            with _ignoring(_ABSENT):
                self._s3.delete_object(Bucket=self._bucket, Key=start + MANIFEST)
            # Unfinished uploads are not listed as keys, and are paid for until they are aborted.
            # MinIO finds them by a whole key or by none, never by a prefix.
            for page in self._pages("list_multipart_uploads", "Uploads"):
                for upload in (each for each in page if each["Key"].startswith(start)):
                    with _ignoring(_ABSENT):
                        self._s3.abort_multipart_upload(
                            Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )
            for page in self._pages("list_objects_v2", "Contents", Prefix=start):
                self._delete_keys([each["Key"] for each in page])

    def uri(self, prefix: str) -> str:
        return f"{self.root_uri}/{checked_prefix(prefix)}"

    def prefix_of(self, uri: str) -> str | None:
        """Return the prefix that a URI names, or None if it is not within this store."""
        root = f"{self.root_uri}/"
        return uri.removeprefix(root) if uri.startswith(root) else None

    def fetch(self, prefix: str, folder: Path) -> None:
        """Copy an artifact into `folder`, and verify it. Files that are there intact are kept."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).write_bytes(self.read(prefix, MANIFEST) or b"")

        def fetched(file: StoredFile) -> bool:
            if file.is_in(folder):
                return True
            self.download(prefix, file.name, folder / file.name)
            return file.is_in(folder)

        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            intact = list(pool.map(fetched, listed_files(folder)))
        if not (intact and all(intact)):
            verify(folder, self.uri(prefix))

    def create_bucket(self) -> bool:
        """Create the bucket unless it exists. Returns whether it was missing."""
        with self._translated():
            with _ignoring(_NO_BUCKET):
                self._s3.head_bucket(Bucket=self._bucket)
                return False
            region, where = self._s3.meta.region_name, {}
            if region not in (None, "us-east-1", "aws-global", "auto"):
                where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            with _ignoring(("BucketAlreadyOwnedByYou",)):
                self._s3.create_bucket(Bucket=self._bucket, **where)
            return True

    def _get(self, key: str, **options: str) -> bytes | None:
        with self._translated(), _ignoring(_ABSENT):
            return bytes(
                self._s3.get_object(Bucket=self._bucket, Key=key, **options)["Body"].read()
            )
        return None

    def _upload(self, file: Path, key: str) -> None:
        with create_transfer_manager(self._s3, _TRANSFER) as transfers:
            transfers.upload(str(file), self._bucket, key).result()

    def _delete_keys(self, keys: list[str]) -> None:
        batch = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        # The answer is 200 even when every key has failed.
        if failed := self._s3.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors"):
            reason = f"{failed[0]['Code']} on deleting {listed((e['Key'] for e in failed), 3)}"
            raise self._error(reason, denied=failed[0]["Code"] == "AccessDenied")

    def _pages(self, operation: str, field: str, **query: str) -> Iterator[list[dict[str, Any]]]:
        with _ignoring(_NO_BUCKET):
            for page in self._s3.get_paginator(operation).paginate(Bucket=self._bucket, **query):
                if page.get(field):
                    yield page[field]

    def _key(self, prefix: str, name: str = "") -> str:
        # With its slash, or v1 would match v11.
        return f"{self._root}{checked_prefix(prefix)}/{name}"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            denied = status in _DENIED_STATUSES or _code(error) in _DENIED_CODES
            raise self._error(summary(error), denied=denied) from None
        except (BotoCoreError, Boto3Error) as error:
            denied = isinstance(error, NoCredentialsError | PartialCredentialsError)
            raise self._error(summary(error), denied=denied) from None

    def _error(self, reason: str, *, denied: bool) -> PlatformError | TransientError:
        bucket = f"The bucket {self._bucket} at {self.server}"
        if denied:
            return PlatformError(
                "storage_denied",
                f"{bucket} cannot be used ({reason}).",
                "The operator should check the store's keys, their permissions and the region.",
            )
        return TransientError(
            "storage_unavailable",
            f"{bucket} did not answer as it should ({reason}).",
            "Check that the store is running, can be reached and has room, then try again.",
        )


@contextmanager
def _ignoring(codes: tuple[str, ...]) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if _code(error) not in codes:
            raise


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
