"""A reply as lines of JSON: its pieces while they come, then the whole of it or an error."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from audition.base.disconnects import while_connected
from audition.base.errors import AuditionError, explain
from audition.prompting.chat import Reply
from audition.serving.pieces import OnText
from audition.serving.spec import STREAM_TYPE

logger = logging.getLogger(__name__)


class ReplyStream(StreamingResponse):
    """The reply is made in a task of its own, so a slow reader keeps no place in the engine."""

    def __init__(self, reply: Callable[[OnText], Awaitable[Reply]]) -> None:
        super().__init__(self._lines(), media_type=STREAM_TYPE)
        self._pieces: asyncio.Queue[str | None] = asyncio.Queue()
        self._first: str | None = None
        self._replying = asyncio.ensure_future(reply(self._pieces.put_nowait))
        self._replying.add_done_callback(lambda _: self._pieces.put_nowait(None))

    async def wait_for_a_line(self, request: Request) -> None:
        """Wait until there is something to send. An error before that is raised."""
        try:
            self._first = await while_connected(request, self._pieces.get())
        except BaseException:
            self._replying.cancel()
            raise
        if self._first is None:
            self._replying.result()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._replying.cancel()

    async def _lines(self) -> AsyncIterator[str]:
        piece = self._first
        while piece is not None:
            yield json.dumps({"text": piece}) + "\n"
            piece = await self._pieces.get()
        yield self._last_line() + "\n"

    def _last_line(self) -> str:
        try:
            return self._replying.result().model_dump_json()
        except Exception as error:
            if not isinstance(error, AuditionError):
                logger.exception("A request failed")
            return json.dumps({"error": asdict(explain(error).failure)})
