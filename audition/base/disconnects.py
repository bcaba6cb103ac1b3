"""Stops a request's work when its caller hangs up, in the chat server and the gateway."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

T = TypeVar("T")

# nginx's status for a caller that hung up. Only logs and metrics ever see it.
HUNG_UP = 499


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Await the work. If the caller hangs up first, cancel it and raise `ClientDisconnect`."""
    # The body has been read, so the next message can only be the disconnect.
    return await interruptible(work, request.receive(), ClientDisconnect())


async def interruptible(work: Awaitable[T], interruption: Awaitable[object], error: Exception) -> T:
    """Await the work. If the interruption comes first, cancel the work and raise `error`."""
    working, listening = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    listening.add_done_callback(lambda _: working.cancel())
    try:
        return await working
    except asyncio.CancelledError:
        if listening.done():
            raise error from None
        raise
    finally:
        listening.cancel()
