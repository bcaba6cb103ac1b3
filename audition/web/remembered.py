"""Values that every chat needs from the registry, each read once for all that come in a moment."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from starlette.concurrency import run_in_threadpool

T = TypeVar("T")


class _Read(NamedTuple, Generic[T]):
    ends_at: float
    task: asyncio.Task[T]


class Remembered(Generic[T]):
    """Keeps each value for `seconds` from the start of its read, so none is ever older.

    Errors are not kept, nor values that `is_kept` turns down.
    """

    def __init__(self, seconds: float, is_kept: Callable[[T], bool]) -> None:
        self._seconds, self._is_kept = seconds, is_kept
        self._reads: dict[Hashable, _Read[T]] = {}

    async def get(self, name: Hashable, read: Callable[[], T]) -> T:
        """Return the value of this name. `read` may block, and is run in a thread."""
        known, now = self._reads.get(name), time.monotonic()
        if known is None or known.ends_at <= now:
            known = _Read(now + self._seconds, asyncio.create_task(run_in_threadpool(read)))
            self._reads[name] = known
            known.task.add_done_callback(lambda _: self._keep_or_drop(name, known))
        return await asyncio.shield(known.task)  # A caller that hangs up stops no other's read.

    def forget(self) -> None:
        """Have whoever asks after this get a value that was read after it."""
        self._reads.clear()

    def _keep_or_drop(self, name: Hashable, read: _Read[T]) -> None:
        def drop() -> None:
            if self._reads.get(name) is read:
                del self._reads[name]

        task = read.task
        if task.cancelled() or task.exception() or not self._is_kept(task.result()):
            drop()
        else:
            task.get_loop().call_later(self._seconds, drop)
