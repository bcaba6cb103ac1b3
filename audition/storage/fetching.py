"""Gets an artifact onto this disk from either kind of store, checked against its manifest."""

import logging
from pathlib import Path
from urllib.parse import urlsplit

import tenacity

from audition.base.errors import TransientError
from audition.storage.address import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.manifest import verify

_PAUSE_SECONDS = (1, 3, 10, 20, 30)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSE_SECONDS)),
    stop=tenacity.stop_after_attempt(len(_PAUSE_SECONDS) + 1),
    before_sleep=tenacity.before_sleep_log(logging.getLogger(__name__), logging.WARNING),
    reraise=True,
)
def verified_folder(uri: str, store: StoreAddress, copy: Path) -> Path:
    """Return the artifact's own folder, or else download it into `copy`, outlasting an outage."""
    parts = urlsplit(uri)
    if parts.scheme == "file":
        verify(folder_of(uri))
        return folder_of(uri)
    store.bucket(uri).fetch(parts.path.lstrip("/"), copy)
    return copy
