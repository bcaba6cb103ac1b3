"""A TCP relay before a test's own server, which can make that server go away for a while."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        parts = urlsplit(url)
        self._target, self._open, self._back_at = (parts.hostname, parts.port), [], 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}", f":{self._listener.getsockname()[1]}")
        self.turned_away = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _cut([self._listener, *self._open])

    def go_away(self, seconds):
        self._back_at = time.monotonic() + seconds
        _cut(list(self._open))

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if time.monotonic() < self._back_at:
                    self.turned_away += 1
                    near.close()
                    continue
                pair = [near, socket.create_connection(self._target)]
                self._open += pair
                for ends in (pair, pair[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _cut([source, sink])


def _cut(sockets):
    for each in sockets:
        with suppress(OSError), each:
            each.shutdown(socket.SHUT_RDWR)
