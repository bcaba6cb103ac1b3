"""JSON to one URL, over kept connections. With httpx, this would be the server's largest cost."""

import asyncio

import aiohttp

_HEADERS = {"Content-Type": "application/json"}


class Poster:
    def __init__(self, url: str) -> None:
        self._url = url
        self._session: aiohttp.ClientSession | None = None
        self._closer: asyncio.Task[None] | None = None

    async def post(self, body: bytes) -> tuple[int, bytes]:
        """The status and the answer. Cancelling the call hangs up."""
        if self._session is None or self._session.closed:
            # uvicorn drops a connection that has been idle for 5 s; reusing it then would fail.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
            self._session = aiohttp.ClientSession(
                connector=connector, headers=_HEADERS, timeout=aiohttp.ClientTimeout()
            )
            self._closer = asyncio.create_task(_close_as_the_loop_ends(self._session))
        async with self._session.post(self._url, data=body) as response:
            return response.status, await response.read()


async def _close_as_the_loop_ends(session: aiohttp.ClientSession) -> None:
    async with session:
        await asyncio.Future()
