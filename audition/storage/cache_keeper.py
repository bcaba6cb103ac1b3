"""Looks after one node's cache on Kubernetes: `python -m audition.storage.cache_keeper FOLDER`.

It removes the copies of artifacts that have left the store, and tells flows what the node has.
"""

import argparse
import logging
import shutil
import signal
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from audition.base.errors import PlatformError, TransientError
from audition.storage.manifest import MANIFEST
from audition.storage.node_cache import CachedCopy, CacheSpec, NodeCache

# A kubelet starts to evict pods when 15% of its disk is free.
NODE_FREE_SHARE = 0.2

_UNCONFIRMED_SECONDS = 24 * 3600

_logger = logging.getLogger("audition.cache_keeper")


def is_still_stored(copy: CachedCopy) -> bool:
    """Ask the store. While it is away, only a copy that was used in the last day counts."""
    uri, store = copy.origin.uri, copy.origin.store
    try:
        return store.bucket(uri).read(urlsplit(uri).path.lstrip("/"), MANIFEST) is not None
    except PlatformError:  # How AWS tells keys that may not list that a file is gone.
        return False
    except TransientError:
        return time.time() - copy.last_used < _UNCONFIRMED_SECONDS


def inventory(cache: NodeCache, host: str, port: int) -> ThreadingHTTPServer:
    """Make a server that answers `HEAD /NAME` with 200 if the cache has that copy, or else 404."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_HEAD(self) -> None:
            self.send_response(HTTPStatus.OK if cache.has(self.path[1:]) else HTTPStatus.NOT_FOUND)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    return ThreadingHTTPServer((host, port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description="Look after this node's cache of artifacts.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--every", type=float, default=300, help="seconds between sweeps")
    parser.add_argument("--free-share", type=float, default=NODE_FREE_SHARE, help="of the disk")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # A container's first process ignores it.
    # Services hold the cache to its size, as they add to it.
    whole_disk = shutil.disk_usage(arguments.folder).total
    cache = NodeCache(
        CacheSpec(folder=arguments.folder, limit_bytes=whole_disk, free_share=arguments.free_share)
    )
    server = inventory(cache, arguments.host, arguments.port)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        for uri in cache.sweep(is_still_stored):
            _logger.info("Removed the copy of %s.", uri)
        time.sleep(arguments.every)


if __name__ == "__main__":
    main()
