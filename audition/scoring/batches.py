"""Calls side by side, so many at a time."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def for_each(items: Iterable[T], call: Callable[[T, threading.Event], None], at_once: int) -> None:
    """After an error no call starts, and those under way finish, so their results are not lost.

    A call that waits should wait on the event, which is set when it is time to give up.
    """
    giving_up = threading.Event()

    def unless_given_up(item: T) -> None:
        try:
            if not giving_up.is_set():
                call(item, giving_up)
        except BaseException:
            giving_up.set()
            raise

    with ThreadPoolExecutor(at_once) as pool:
        try:
            calls = [pool.submit(unless_given_up, item) for item in items]
            # In spells, since a deadline can interrupt a thread only between them.
            while wait(calls, timeout=1).not_done:
                pass
        finally:
            giving_up.set()
    for finished in calls:
        finished.result()
