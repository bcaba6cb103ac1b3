"""Keeps a running stage's time up to date, so that readers can tell it from one that has died."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from audition.base.errors import TransientError
from audition.registry import Ticket
from audition.registry.journal import Journal
from audition.registry.timeline import HEARTBEAT_SECONDS


@contextmanager
def beating(journal: Journal, ticket: Ticket, name: str) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(TransientError):  # The stage itself deals with an outage.
                journal.beat(ticket, name)

    threading.Thread(target=beat, name=f"heartbeat of {name}", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
