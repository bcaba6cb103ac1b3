"""Fetches shards into the node's cache as a conversion stores them. A head start's pod runs this.

It checks nothing: the service verifies every file, and fetches what is missing or wrong.
"""

import logging
import os
import signal
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic import BaseModel

from audition.base.errors import AuditionError
from audition.storage.node_cache import CacheSpec, NodeCache, Origin

PREFETCH_VARIABLE = "AUDITION_PREFETCH"

_POLL_SECONDS = 2

_logger = logging.getLogger("audition.prefetching")


class ComingArtifact(Origin):
    """An artifact that may still be on its way to the store. Its size is an estimate."""

    shards: list[str]


class Prefetch(BaseModel):
    cache: CacheSpec | None
    artifacts: list[ComingArtifact]


def fetch_stored_shards(artifact: ComingArtifact, cache: NodeCache) -> bool:
    """Fetch the shards in order, as far as they are stored. Returns whether no more will be."""
    if not (folder := cache.hold(artifact)):
        return True
    bucket, prefix = artifact.store.bucket(artifact.uri), urlsplit(artifact.uri).path.lstrip("/")
    for name in artifact.shards:
        # A service's keys may not list, so AWS refuses them a file that is not there yet.
        with cache.writing(artifact.uri), suppress(AuditionError):
            if not (folder / name).exists():
                bucket.download(prefix, name, folder / name)
        if not (folder / name).exists():
            return False
    _logger.info("Fetched the shards of %s.", artifact.uri)
    return True


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # A container's first process ignores it.
    prefetch = Prefetch.model_validate_json(os.environ[PREFETCH_VARIABLE])
    if prefetch.cache:
        cache, waiting = NodeCache(prefetch.cache), prefetch.artifacts
        try:
            while waiting := [each for each in waiting if not fetch_stored_shards(each, cache)]:
                time.sleep(_POLL_SECONDS)
        except OSError as error:
            _logger.warning("The node's cache cannot be used: %s", error)
    # It stays, so that nothing evicts the shards, and no autoscaler removes the node.
    signal.pause()


if __name__ == "__main__":
    main()
