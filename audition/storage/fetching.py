"""Gets an artifact onto this disk, checked against its manifest."""

import logging
import time
from pathlib import Path
from urllib.parse import urlsplit

from audition.base.errors import TransientError
from audition.storage.address import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.manifest import verify

logger = logging.getLogger(__name__)

_PAUSES = (1, 3, 10, 20, 30, None)


def verified_folder(uri: str, store: StoreAddress, copy: Path) -> Path:
    """The artifact's own folder if it has one here, and else `copy`."""
    if (parts := urlsplit(uri)).scheme == "file":
        verify(folder := folder_of(uri))
        return folder
    import boto3

    from audition.storage.s3 import S3Store, s3_client

    client = s3_client(boto3.Session(region_name=store.region), endpoint_url=store.endpoint_url)
    bucket = S3Store(client, parts.netloc)
    for pause in _PAUSES:  # Files that have arrived are kept.
        try:
            bucket.fetch(parts.path.lstrip("/"), copy)
        except TransientError as error:
            if pause is None:
                raise
            logger.warning("%s Trying again in %d s.", error.message, pause)
            time.sleep(pause)
        else:
            break
    return copy
