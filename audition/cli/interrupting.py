"""Ctrl-C, while a command follows a run that it has started."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from audition.cli.output import say


class CancelledByUser(KeyboardInterrupt):
    pass


@contextmanager
def cancelling(cancel: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Cancelling the run. Press Ctrl-C again not to wait for that.", aside=True)
        cancel()
        raise CancelledByUser from None
