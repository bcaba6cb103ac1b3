"""Stops a request's work when its caller hangs up, in the chat server and the gateway."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

T = TypeVar("T")

# nginx's status for a caller that hung up. Only logs and metrics ever see it.
HUNG_UP = 499
# In a request's state, a server may put a future that ends when the connection does.
HANG_UP = "hang_up"


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Await the work. If the caller hangs up first, cancel it and raise `ClientDisconnect`."""
    # The body has been read, so the next message can only be the disconnect.
    hang_up = request.scope.get("state", {}).pop(HANG_UP, None) or request.receive()
    return await interruptible(work, hang_up, ClientDisconnect())


async def interruptible(work: Awaitable[T], interruption: Awaitable[object], error: Exception) -> T:
    """Await the work. If the interruption comes first, cancel the work and raise `error`."""
    listening = asyncio.ensure_future(interruption)
    deadline, is_working = asyncio.timeout(None), True

    def interrupt(_: object) -> None:
        if is_working:
            deadline.reschedule(0)

    try:
        async with deadline:  # This cancels the work, which then needs no task of its own.
            listening.add_done_callback(interrupt)
            return await work
    except TimeoutError:
        if deadline.expired():
            raise error from None
        raise
    finally:
        is_working = False
        listening.remove_done_callback(interrupt)
        listening.cancel()
