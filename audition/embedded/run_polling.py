"""Has the embedded server answer the runner's poll as soon as a flow run is created."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

# A poll is held this long at most, for the runs that come due without being created.
HOLD_SECONDS = 1.0


class HeldPolls:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._created = app, asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.endswith("/deployments/get_scheduled_flow_runs"):
            receive = await self._held(receive)
        await self._app(scope, receive, send)
        if path.endswith("/create_flow_run"):
            self._created.set()

    async def _held(self, receive: Receive) -> Receive:
        # Read first: Prefect logs a traceback if a runner has stopped and its request is gone.
        unread = [await receive()]
        with suppress(TimeoutError):
            await asyncio.wait_for(self._created.wait(), HOLD_SECONDS)
        self._created.clear()

        async def from_the_start() -> Message:
            return unread.pop() if unread else await receive()

        return from_the_start
