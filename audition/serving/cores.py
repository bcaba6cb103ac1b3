"""Services that each use all of a machine's cores take turns at them.

Two teams of threads on the same cores spend most of their time waiting for a member that is not
running. Taking turns keeps each team whole, and so also keeps a seed's reply the same.
"""

import time
from pathlib import Path

from filelock import FileLock, Timeout

TURN_SECONDS = 0.25
# A service that has hung must not stop the others.
PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.01


class SharedCores:
    """A service's turn at the CPU, for one of its threads. The locks end with its process."""

    def __init__(self, lock: Path) -> None:
        self._turn = FileLock(lock)
        # Held by whoever is next, so that a service cannot take the turn that it has just given up.
        self._next = FileLock(lock.with_suffix(".next"))
        self._until = 0.0

    def take(self) -> None:
        """Wait for the next turn, if this one is used up. Call it before each piece of work."""
        if time.monotonic() < self._until:
            return
        self.leave()
        try:
            with self._next.acquire(PATIENCE_SECONDS, _POLL_SECONDS):
                self._turn.acquire(PATIENCE_SECONDS, _POLL_SECONDS)
            self._until = time.monotonic() + TURN_SECONDS
        except Timeout:
            self._until = float("inf")  # Work beside the others, until there is none left.

    def leave(self) -> None:
        self._turn.release()
        self._until = 0.0
