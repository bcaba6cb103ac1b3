"""Ctrl-C and other signals, while a command has something to stop or to clear away."""

import signal
import sys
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


@contextmanager
def exiting_on(*signals: signal.Signals) -> Iterator[None]:
    """Have these signals unwind the stack, as Ctrl-C does. One that `nohup` ignores stays so."""
    fatal = [each for each in signals if signal.getsignal(each) == signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
