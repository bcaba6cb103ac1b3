"""Gets an artifact onto this disk from either kind of store, checked against its manifest."""

import logging
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import tenacity

from audition.base.errors import TransientError
from audition.storage.address import StoreAddress
from audition.storage.folder import folder_of
from audition.storage.manifest import MANIFEST, files_listed_in, verify
from audition.storage.node_cache import NodeCache, Origin

_PAUSE_SECONDS = (1, 3, 10, 20, 30)

_logger = logging.getLogger(__name__)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSE_SECONDS)),
    stop=tenacity.stop_after_attempt(len(_PAUSE_SECONDS) + 1),
    before_sleep=tenacity.before_sleep_log(_logger, logging.WARNING),
    reraise=True,
)
def verified_folder(
    uri: str, store: StoreAddress, copy: Path, cache: NodeCache | None = None
) -> Path:
    """Return the artifact's own folder, or else a copy of it, outlasting an outage.

    The copy is in the cache if that can take it, and otherwise at `copy`.
    """
    parts = urlsplit(uri)
    if parts.scheme == "file":
        verify(folder_of(uri))
        return folder_of(uri)
    bucket, prefix = store.bucket(uri), parts.path.lstrip("/")
    # Always the store's manifest, so that a copy is never trusted, nor outlives its artifact.
    if cache and (files := files_listed_in(bucket.read(prefix, MANIFEST))):
        origin = Origin(uri=uri, store=store, size=sum(file.size for file in files))
        try:
            if folder := cache.hold(origin):
                with cache.writing(uri):
                    _remove_all_but({MANIFEST, *(file.name for file in files)}, folder)
                    fetched = bucket.fetch(prefix, folder)
                _logger.info("The node's cache has %s, after fetching %d bytes.", uri, fetched)
                return folder
            _logger.warning("The node's cache has no room for %s (%d bytes).", uri, origin.size)
        except OSError as error:
            _logger.warning("The node's cache cannot take %s: %s", uri, error)
            with suppress(OSError):
                cache.discard(uri)
    bucket.fetch(prefix, copy)
    return copy


def _remove_all_but(names: set[str], folder: Path) -> None:
    """Remove what a killed download has left, and anything that a loader would take unverified."""
    for path in folder.iterdir():
        if path.name not in names:
            path.unlink()
