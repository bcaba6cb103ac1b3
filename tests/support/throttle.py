"""A TCP proxy before a test's own server, which makes the link to that server slow."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_CHUNK = 1 << 18
_CATCH_UP_SECONDS = 0.05


@contextmanager
def throttled(url, bytes_per_second):
    """Yield a URL that reaches `url` at this speed in each direction."""
    with Throttle(url, up=bytes_per_second, down=bytes_per_second) as proxy:
        yield proxy.url


class Link:
    """One direction, which all connections share. `carried` counts its bytes."""

    def __init__(self, bytes_per_second):
        self.bytes_per_second, self.carried = bytes_per_second, 0
        self._lock, self._free_at = threading.Lock(), 0.0

    def carry(self, size):
        """Wait for as long as the link needs for these bytes, and for those ahead of them."""
        with self._lock:
            self.carried += size
            if not self.bytes_per_second:
                return
            # A sender that woke a little late catches up; an idle link saves nothing.
            start = max(self._free_at, time.monotonic() - _CATCH_UP_SECONDS)
            due = self._free_at = start + size / self.bytes_per_second
        time.sleep(max(0, due - time.monotonic()))


class Throttle:
    """`up` is the speed to the server and `down` the speed from it. None is no limit."""

    def __init__(self, url, up=None, down=None):
        parts = urlsplit(url)
        self.up, self.down = Link(up), Link(down)
        self._target, self._open = (parts.hostname, parts.port), set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=address).geturl()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _shut(self._listener, *self._open.copy())
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(self._target) as far:
            self._open.add(near)
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sending = threading.Thread(target=_copy, args=(near, far, self.up), daemon=True)
            sending.start()
            _copy(far, near, self.down)
            sending.join()
        self._open.discard(near)


def _copy(source, sink, link):
    buffer = memoryview(bytearray(_CHUNK))
    try:
        while size := source.recv_into(buffer):
            link.carry(size)
            sink.sendall(buffer[:size])
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
