"""uvicorn's HTTP on httptools, with the care that its much slower h11 parser takes by itself."""

import asyncio
from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from audition.base.disconnects import HANG_UP
from audition.web.joined_writes import JoinedWrites

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 32


class GuardedProtocol(HttpToolsProtocol):
    """Limits headers and pipelining, and reads the body of a request that offers an upgrade."""

    _head_bytes = 0
    """What has come since the last end of headers, or piece of a body. Trailers count too."""

    _hang_up: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, JoinedWrites(transport, self.loop))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._hang_up and not self._hang_up.done():
            self._hang_up.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        else:
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The headers are larger than {MAX_HEAD_BYTES:,} bytes.")

    def _parse(self, data: bytes) -> bytes:
        """Parse the data. Returns what is yet to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            # Java's client offers HTTP/2 by default, and httptools stops before such a body.
            version = self.parser.get_http_version().encode()
            lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
            lines += [b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            return b"\r\n".join([*lines, b"", data[stop.args[0] :]])
        return b""

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._unset_keepalive_if_required()  # The same data may have held a request before this.
        # CONNECT would stop the parser every time.
        if self.parser.get_method() == b"CONNECT" or len(self.pipeline) >= MAX_PIPELINED:
            raise httptools.HttpParserError
        if not self.parser.should_upgrade():
            self.begin_request()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self.take_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.end_request()

    def begin_request(self) -> None:
        self._hang_up = self.scope["state"][HANG_UP] = self.loop.create_future()
        super().on_headers_complete()

    def take_body(self, body: bytes) -> None:
        super().on_body(body)

    def end_request(self) -> None:
        super().on_message_complete()
