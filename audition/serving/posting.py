"""Posts JSON to one plain HTTP address, over connections that are kept open."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

_HEADERS = {"Content-Type": "application/json"}
# uvicorn drops a connection that has been idle for 5 s; reusing it then would fail.
_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=2)
# Never used. Without one, each transport would load the system's certificates.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Poster:
    """Gives each request a transport with one connection, which it keeps for a later request.

    One shared `AsyncClient` would be the server's largest cost: its pool scans all of its
    connections, once for each idle one, whenever a request starts or ends.
    """

    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url)
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def post(self, body: bytes) -> httpx.Response:
        """Return the whole answer, however long it takes. Cancelling the call hangs up."""
        transport, response = await self._send(body)
        await response.aread()
        self._idle.append(transport)
        return response

    @asynccontextmanager
    async def stream(self, body: bytes) -> AsyncIterator[httpx.Response]:
        """Yield the answer with its body unread. Leaving before its end hangs up."""
        transport, response = await self._send(body)
        try:
            yield response
        finally:
            await response.aclose()
        self._idle.append(transport)

    async def _send(self, body: bytes) -> tuple[httpx.AsyncHTTPTransport, httpx.Response]:
        request = httpx.Request("POST", self._url, headers=_HEADERS, content=body)
        transport = (
            self._idle.pop() if self._idle else httpx.AsyncHTTPTransport(_TLS, limits=_LIMITS)
        )
        return transport, await transport.handle_async_request(request)
