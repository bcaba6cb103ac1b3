"""Runs calls in threads, a limited number at a time."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


class StopSignal(threading.Event):
    """An event that is set when the calls of a batch should give up."""

    def sleep(self, seconds: float) -> None:
        """Pause, or end the call that pauses if the signal comes first."""
        if self.wait(seconds):
            raise CancelledError


def for_each(items: Iterable[T], call: Callable[[T, StopSignal], None], at_once: int) -> None:
    """Call `call` on each item, `at_once` at a time, and raise the first error.

    After an error no call starts, and those under way finish, so their results are not lost.
    """
    giving_up = StopSignal()

    def unless_given_up(item: T) -> None:
        try:
            if not giving_up.is_set():
                call(item, giving_up)
        except CancelledError:
            pass
        except BaseException:
            giving_up.set()
            raise

    with ThreadPoolExecutor(at_once) as pool:
        try:
            calls = [pool.submit(unless_given_up, item) for item in items]
            # Wait a second at a time, since a deadline cannot interrupt a thread that waits.
            while wait(calls, timeout=1).not_done:
                pass
        finally:
            giving_up.set()
    for finished in calls:
        finished.result()
