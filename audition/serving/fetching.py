"""Gets an artifact onto this disk, checked against its manifest."""

from pathlib import Path
from urllib.parse import urlsplit

from audition.serving.spec import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.manifest import verify


def verified_folder(uri: str, store: StoreAddress, copy: Path) -> Path:
    """The artifact's own folder if it has one here, and else `copy`."""
    if (parts := urlsplit(uri)).scheme == "file":
        verify(folder := folder_of(uri))
        return folder
    import boto3

    from audition.storage.s3 import S3Store, s3_client

    client = s3_client(boto3.Session(region_name=store.region), endpoint_url=store.endpoint_url)
    S3Store(client, parts.netloc).fetch(parts.path.lstrip("/"), copy)
    return copy
