"""Sends one HTTP request many times. It uses bare sockets, to overload a server from one core."""

import select
import socket
import time
from collections import Counter, defaultdict

import httptools

from audition.base.processes import LOOPBACK

MOST_CONNECTIONS = 2000
_PATIENCE_SECONDS = 20


def request_bytes(method: str, path: str, key: str = "", body: str = "") -> bytes:
    head = [f"{method} {path} HTTP/1.1", f"Host: {LOOPBACK}", f"Authorization: Bearer {key}"]
    head += ["Content-Type: application/json", f"Content-Length: {len(body.encode())}"]
    return "\r\n".join([*head, "", body]).encode()


class _Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((LOOPBACK, port))
        self.parser = httptools.HttpResponseParser(self)
        self.due, self.answer, self.is_answered = 0.0, b"", False

    def on_message_complete(self) -> None:
        self.is_answered = True


class Callers:
    """One run of requests over kept connections, one at a time on each, and what came of them."""

    def __init__(self, port: int, request: bytes) -> None:
        self._port, self._request, self._poll = port, request, select.epoll()
        self._all, self._idle = dict[int, _Connection](), list[_Connection]()
        self.sent = 0
        self.seconds = defaultdict[int, list[float]](list)
        """By status, the time from when each request was due to the end of its answer."""
        self.failures = Counter[bytes]()
        """The answers that were no 200, with their headers."""

    def closed_loop(self, callers: int, seconds: float) -> None:
        """Have each caller send its next request when it has an answer."""
        end, free = time.perf_counter() + seconds, callers
        while not self.sent or time.perf_counter() < end:
            for _ in range(free):
                self._send(time.perf_counter())
            free = self._receive()
        self._finish()

    def open_loop(self, rate: float, seconds: float) -> None:
        """Send at a steady rate, whatever comes back. With no connection free, one is left out."""
        began, number = time.perf_counter(), 0
        while (now := time.perf_counter()) < began + seconds:
            while (due := began + number / rate) <= now:
                self._send(due)
                number += 1
            self._receive()
        self._finish()

    def _send(self, due: float) -> None:
        if self._idle:
            connection = self._idle.pop()
        elif len(self._all) < MOST_CONNECTIONS:
            connection = _Connection(self._port)
            self._all[connection.socket.fileno()] = connection
            self._poll.register(connection.socket, select.EPOLLIN)
        else:
            return
        connection.due, connection.answer, connection.is_answered = due, b"", False
        connection.socket.sendall(self._request)
        self.sent += 1

    def _receive(self) -> int:
        """Read what comes within a millisecond. Returns the number of answers that it ended."""
        ended = 0
        for number, _ in self._poll.poll(0.001):
            connection = self._all[number]
            try:
                data = connection.socket.recv(16384)
            except ConnectionError:
                data = b""
            if not data:
                self._all.pop(number).socket.close()
                if connection.is_answered:
                    self._idle.remove(connection)
                continue
            connection.answer += data
            connection.parser.feed_data(data)
            if connection.is_answered:
                status, ended = connection.parser.get_status_code(), ended + 1
                self.seconds[status].append(time.perf_counter() - connection.due)
                if status != 200:
                    self.failures[connection.answer] += 1
                self._idle.append(connection)
        return ended

    def _finish(self) -> None:
        end = time.perf_counter() + _PATIENCE_SECONDS
        while len(self._idle) < len(self._all) and time.perf_counter() < end:
            self._receive()
        for connection in self._all.values():
            connection.socket.close()
        self._poll.close()
