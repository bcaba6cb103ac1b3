"""Admits users until the queue is full, and background work only into the room they leave."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from audition.base.errors import TransientError
from audition.serving.spec import ServiceSpec


class Admission:
    def __init__(self, spec: ServiceSpec) -> None:
        self.users, self.users_served = 0, 0
        self._submission_id = spec.submission_id
        self._running = spec.max_running_requests
        self._places = spec.max_running_requests + spec.max_queued_requests
        # On a GPU a half-empty batch has room to spare. The torch engine slows with each request.
        self._users_beside_background = self._running // 2 if spec.engine == "vllm" else 0
        self._background: list[asyncio.Event] = []

    @contextmanager
    def admit(self, *, background: bool) -> Iterator[asyncio.Event]:
        """Hold a place for a request. The event that it yields is set if a user needs the place."""
        if not self._has_room(background):
            raise self.refusal(background)
        displaced = asyncio.Event()
        if background:
            self._background.append(displaced)
        else:
            self.users += 1
            self.users_served += 1
            for newer in self._background[self._room_for_background() :]:
                newer.set()
        try:
            yield displaced
        finally:
            if background:
                self._background.remove(displaced)
            else:
                self.users -= 1

    def refusal(self, background: bool) -> TransientError:
        said = " is keeping its room for users" if background else "'s queue is full"
        return TransientError("overloaded", f"{self._submission_id}{said}.", "Try again shortly.")

    def _has_room(self, background: bool) -> bool:
        if background:
            return len(self._background) < self._room_for_background()
        return self.users < self._places

    def _room_for_background(self) -> int:
        return 0 if self.users > self._users_beside_background else self._running - self.users
