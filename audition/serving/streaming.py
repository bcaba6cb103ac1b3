"""Streams a reply: its pieces while they come, then the whole of it or an error."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import asdict
from typing import Self

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from audition.base.disconnects import while_connected
from audition.base.errors import AuditionError, explain
from audition.prompting.chat import OnText, Reply
from audition.serving.spec import STREAM_TYPE

logger = logging.getLogger(__name__)


class ReplyInProgress:
    """A reply that is made in a task of its own, so a slow reader keeps no place in the engine."""

    def __init__(self, reply: Callable[[OnText], Awaitable[Reply]]) -> None:
        self._pieces: asyncio.Queue[str | None] = asyncio.Queue()
        self._first: str | None = None
        self.task = asyncio.ensure_future(reply(self._pieces.put_nowait))
        self.task.add_done_callback(lambda _: self._pieces.put_nowait(None))

    @classmethod
    async def start(cls, request: Request, reply: Callable[[OnText], Awaitable[Reply]]) -> Self:
        """Return once there is something to send. An error before that is raised."""
        started = cls(reply)
        try:
            started._first = await while_connected(request, started._pieces.get())
        except BaseException:
            started.task.cancel()
            raise
        if started._first is None:
            started.task.result()
        return started

    async def pieces(self) -> AsyncIterator[str]:
        """Yield the pieces. After the last, `task` has the whole reply or the error."""
        piece = self._first
        while piece is not None:
            yield piece
            piece = await self._pieces.get()


class ReplyStream(StreamingResponse):
    """Sends the lines that word a reply, and stops the reply if its reader leaves."""

    def __init__(
        self,
        reply: ReplyInProgress,
        lines: AsyncIterator[str],
        media_type: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(lines, headers=headers, media_type=media_type)
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._reply.task.cancel()


def as_json_lines(reply: ReplyInProgress) -> ReplyStream:
    """Stream a reply as a service does to the gateway."""

    async def lines() -> AsyncIterator[str]:
        async for piece in reply.pieces():
            yield json.dumps({"text": piece}) + "\n"
        yield _last_line(reply.task) + "\n"

    return ReplyStream(reply, lines(), STREAM_TYPE)


def _last_line(ended: asyncio.Future[Reply]) -> str:
    try:
        return ended.result().model_dump_json()
    except Exception as error:
        if not isinstance(error, AuditionError):
            logger.exception("A request failed")
        return json.dumps({"error": asdict(explain(error).failure)})
