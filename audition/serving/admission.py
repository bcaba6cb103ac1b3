"""Gives the variants turns at the engine, and background work only the room that users leave."""

import asyncio
import itertools
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from audition.base.errors import TransientError
from audition.serving.spec import BACKGROUND, BATTLE, EngineSpec, Variant


@dataclass(eq=False)
class _Request:
    candidates: int
    called: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a user's turn has come, or when background work has to go."""


@dataclass
class VariantQueue:
    """One variant's users."""

    waiting: deque[_Request] = field(default_factory=deque)
    open: int = 0
    served: int = 0
    candidates: int = 0
    """Those of its requests that are in the engine."""
    last_turn: int = 0


class Admission:
    """Each variant has a queue of its own, so a flood fills that one and is refused there."""

    def __init__(self, spec: EngineSpec) -> None:
        self.queues: defaultdict[str, VariantQueue] = defaultdict(VariantQueue)
        self._capacity, self._queued = spec.batch_candidates, spec.max_queued_requests
        # On a GPU a half-empty batch has room to spare. The torch engine slows with each request.
        self._users_beside_background = self._capacity // 2 if spec.engine == "vllm" else 0
        self._background: list[_Request] = []
        self._busy: dict[str, VariantQueue] = {}
        self._turns = itertools.count(1)
        self._used_at: float | None = None
        self._chatted_at: float | None = None

    def idle_seconds(self) -> dict[str, float | None]:
        """Return the time since a user's last request, and since the last that was no battle's."""
        now = time.monotonic()
        moments = {
            "idle_seconds": now if self._busy else self._used_at,
            "chat_idle_seconds": self._chatted_at,
        }
        return {name: None if at is None else now - at for name, at in moments.items()}

    @asynccontextmanager
    async def admit(self, variant: Variant, priority: str | None) -> AsyncIterator[asyncio.Event]:
        """Wait for a turn. For background work, the event is set if a user needs its place."""
        request = _Request(variant.generation_params.best_of)
        if priority == BACKGROUND:
            if not self._fits_in_background([*self._background, request]):
                raise self.refusal(variant, background=True)
            self._background.append(request)
            try:
                yield request.called
            finally:
                self._background.remove(request)
            return
        queue = self._enter(variant, request)
        try:
            self._note_use(priority)
            await request.called.wait()
            yield asyncio.Event()
        finally:
            self._note_use(priority)
            self._leave(variant, queue, request)

    def refusal(self, variant: Variant, *, background: bool) -> TransientError:
        said = " is keeping its room for users" if background else "'s queue is full"
        return TransientError("overloaded", f"{variant.submission_id}{said}.", "Try again shortly.")

    def _enter(self, variant: Variant, request: _Request) -> VariantQueue:
        queue = self.queues[variant.submission_id]
        if queue.open >= max(1, self._capacity // request.candidates) + self._queued:
            raise self.refusal(variant, background=False)
        queue.open += 1
        queue.served += 1
        queue.waiting.append(request)
        self._busy[variant.submission_id] = queue
        self._call_next()
        for count, newer in enumerate(self._background, 1):
            if not self._fits_in_background(self._background[:count]):
                newer.called.set()
        return queue

    def _leave(self, variant: Variant, queue: VariantQueue, request: _Request) -> None:
        queue.open -= 1
        if request.called.is_set():
            queue.candidates -= request.candidates
        else:
            queue.waiting.remove(request)
        if not queue.open:
            del self._busy[variant.submission_id]
        self._call_next()

    def _call_next(self) -> None:
        """Fill the batch, and one request beyond it, from the variants that have least of it."""
        while self._running() <= self._capacity:
            waiting = [each for each in self._busy.values() if each.waiting]
            if not waiting:
                return
            queue = min(waiting, key=lambda each: (each.candidates, each.last_turn))
            request = queue.waiting.popleft()
            queue.candidates += request.candidates
            queue.last_turn = next(self._turns)
            request.called.set()

    def _running(self) -> int:
        return sum(each.candidates for each in self._busy.values())

    def _fits_in_background(self, requests: list[_Request]) -> bool:
        users, wanted = self._running(), sum(each.candidates for each in requests)
        is_alone = len(requests) == 1 and not users
        return is_alone or (
            users <= self._users_beside_background and users + wanted <= self._capacity
        )

    def _note_use(self, priority: str | None) -> None:
        self._used_at = time.monotonic()
        if priority != BATTLE:
            self._chatted_at = self._used_at
