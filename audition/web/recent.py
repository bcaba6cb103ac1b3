"""A value that is costly to read, and may be a few seconds old."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from audition.base.errors import AuditionError

logger = logging.getLogger(__name__)

T = TypeVar("T")

# While one request reads a new value, the others take the old one, unless it is older than this.
_USABLE_SECONDS = 60
# How long requests wait for a setting that is being read again, and for its first read.
_WAIT_SECONDS, _FIRST_SECONDS = 2, 10
# A setting is read again after this share of its time, so that a busy gateway never waits for it.
_RENEWED_AT = 2 / 3


class Recent(Generic[T]):
    """Caches what `read` returns for some seconds.

    When a read fails, the last value stays. With none, and no `fallback`, the error is raised.
    """

    def __init__(
        self, read: Callable[[], Awaitable[T]], seconds: float, fallback: T | None = None
    ) -> None:
        self._read, self._seconds = read, seconds
        self._outcome: T | AuditionError | None = fallback
        self._tried_at = -math.inf
        self._changes = self._changes_read = 0
        self._lock = asyncio.Lock()

    def outdate(self) -> None:
        """Drop the cached value: whoever asks after this gets one that was read after it."""
        self._changes += 1

    async def get(self) -> T:
        changes = self._changes
        if not self._serves(changes, _USABLE_SECONDS if self._lock.locked() else self._seconds):
            async with self._lock:
                if not self._serves(changes, self._seconds):
                    await self._refresh()
        if isinstance(self._outcome, AuditionError):
            raise self._outcome.failure.exception()
        assert self._outcome is not None
        return self._outcome

    def _serves(self, changes: int, seconds: float) -> bool:
        return self._changes_read >= changes and time.monotonic() - self._tried_at < seconds

    async def _refresh(self) -> None:
        changes = self._changes
        try:
            self._outcome = await self._read()
        except AuditionError as error:
            logger.warning("%s", error)
            if self._outcome is None or isinstance(self._outcome, AuditionError):
                self._outcome = error
        self._tried_at, self._changes_read = time.monotonic(), changes


class RecentSetting(Recent[T]):
    """A block's values, for which no request waits long. Prefect may be away for minutes."""

    _reading: asyncio.Task[T] | None = None
    _due = 0.0

    async def get(self) -> T:
        if self._outcome is None or isinstance(self._outcome, AuditionError):
            return await super().get()
        reading = self.renew()
        if reading is None or self._serves(self._changes, self._seconds):
            return self._outcome
        await asyncio.wait([reading], timeout=max(0, self._due - time.monotonic()))
        return reading.result() if reading.done() else self._outcome

    @property
    def last(self) -> T:
        """The values as they were last read, or the fallback, which it must have."""
        assert self._outcome is not None
        assert not isinstance(self._outcome, AuditionError)
        return self._outcome

    def renew(self) -> asyncio.Task[T] | None:
        """Have the values read again if they are nearly too old. Returns that read."""
        if self._serves(self._changes, self._seconds * _RENEWED_AT):
            return None
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read_again())
            # Before the first read there is only the fallback, which is not the operator's.
            self._due = time.monotonic() + (_WAIT_SECONDS if self._tried_at > 0 else _FIRST_SECONDS)
        return self._reading

    async def _read_again(self) -> T:
        await self._refresh()
        return self.last
