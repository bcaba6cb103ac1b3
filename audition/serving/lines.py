"""Reads a streamed HTTP answer line by line."""

from collections.abc import AsyncIterator

import httpx


async def lines_of(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yield each line as it arrives. httpx's own reader also splits at U+2028, inside JSON."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
    if rest:
        yield rest
