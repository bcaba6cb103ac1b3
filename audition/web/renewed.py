"""A value that may take seconds to read, and so is renewed while requests take the old one."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from audition.base.errors import AuditionError

logger = logging.getLogger(__name__)

T = TypeVar("T")

# A read that took less than this last time is waited for, until it has taken this long.
_QUICK_SECONDS = 0.1
# How long a request waits for a change of its own, or in place of a value that is too old.
_PATIENT_SECONDS, _TOO_OLD_SECONDS = 3, 30
# How many changers are remembered between two reads.
_MOST_CHANGERS = 10_000


class Renewed(Generic[T]):
    """Keeps what `read` returns. A request that finds it older than `seconds` has it read again.

    `read` is given the last value, which stays if it fails. With no `seconds`, every request waits.
    """

    def __init__(self, read: Callable[[T | None], Awaitable[T]], seconds: float) -> None:
        self._read, self._seconds = read, seconds
        self._value: T | None = None
        self._reading: asyncio.Task[None] | None = None
        self._began_at = self._ended_at = -math.inf
        self._took = 0.0
        self._changes = self._changes_read = 0
        self._unseen: dict[Hashable, int] = {}

    def outdate(self, changer: Hashable) -> None:
        """Note a change, which the `changer` will want to see."""
        self._changes += 1
        self._unseen[changer] = self._changes
        if len(self._unseen) > _MOST_CHANGERS:
            del self._unseen[next(iter(self._unseen))]

    async def get(self, asker: Hashable = None) -> T:
        if not self._seconds:
            self._changes += 1
            await self._until_read(self._changes)
        elif self._value is None:
            await self._until_read(self._unseen.get(asker, 0))
        elif asker in self._unseen:
            await self._wait_for_own(asker)
        elif time.monotonic() - self._ended_at > _TOO_OLD_SECONDS:
            await asyncio.wait([self._start()], timeout=_PATIENT_SECONDS)
        elif self._is_due():
            reading = self._start()
            left = self._began_at + _QUICK_SECONDS - time.monotonic()
            if self._took < _QUICK_SECONDS and left > 0:
                await asyncio.wait([reading], timeout=left)
        assert self._value is not None
        return self._value

    def _is_due(self) -> bool:
        # Resting for as long as a read takes leaves at least half of the time to other work.
        age = time.monotonic() - self._ended_at
        is_old = age >= self._seconds or self._changes > self._changes_read
        return is_old and (self._took < _QUICK_SECONDS or age >= self._took)

    async def _until_read(self, changes: int) -> None:
        while self._value is None or self._changes_read < changes:
            await asyncio.shield(self._start())  # A caller that hangs up stops no read.

    async def _wait_for_own(self, asker: Hashable) -> None:
        changes, due = self._unseen[asker], time.monotonic() + _PATIENT_SECONDS
        while self._changes_read < changes and (left := due - time.monotonic()) > 0:
            await asyncio.wait([self._start()], timeout=left)
        if self._unseen.get(asker) == changes:  # Nobody waits twice for one change.
            del self._unseen[asker]

    def _start(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._began_at = time.monotonic()
            self._reading = asyncio.create_task(self._renew())
        return self._reading

    async def _renew(self) -> None:
        changes = self._changes
        try:
            self._value = await self._read(self._value)
        except Exception as error:
            if self._value is None:
                raise
            logger.warning("%s", error, exc_info=not isinstance(error, AuditionError))
        self._ended_at, self._changes_read = time.monotonic(), changes
        self._took = self._ended_at - self._began_at
        self._unseen = {who: n for who, n in self._unseen.items() if n > changes}
