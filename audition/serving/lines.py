"""Reads a streamed HTTP answer line by line."""

from collections.abc import AsyncIterable, AsyncIterator


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Yield each line as it arrives. httpx's own reader also splits at U+2028, inside JSON."""
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
    if rest:
        yield rest
