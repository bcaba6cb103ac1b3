"""Stores channels' replies a moment after they are sent, so that no chat waits for a write."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from starlette.concurrency import run_in_threadpool

from audition.base.errors import AuditionError
from audition.registry.channel_replies import Attempt

logger = logging.getLogger(__name__)

WRITE_SECONDS = 0.5
# While the registry takes no writes, the latest this many are held for it.
_MOST_HELD = 10_000


class AttemptLog:
    def __init__(self, store: Callable[[Sequence[Attempt]], None]) -> None:
        self._store, self._held, self._lock = store, list[Attempt](), asyncio.Lock()
        self._writer: asyncio.Task[None] | None = None

    def add(self, attempts: Sequence[Attempt]) -> None:
        self._held += attempts
        del self._held[:-_MOST_HELD]
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._keep_writing())

    async def flush(self) -> None:
        """Return once all that was added before this call is stored, or has failed to be."""
        async with self._lock:
            batch, self._held = self._held, []
            try:
                if batch:
                    await run_in_threadpool(self._store, batch)
            except AuditionError as error:
                logger.warning("Channels' replies are not stored yet. %s", error)
                self._held[:0] = batch

    async def _keep_writing(self) -> None:
        while self._held:
            await asyncio.sleep(WRITE_SECONDS)
            await self.flush()
