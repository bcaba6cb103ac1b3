"""Waits for parked models to wake."""

import logging
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_fixed

from audition.base.errors import AuditionError
from audition.prompting.chat import ComparedReply

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 2


def once_awake(call: Callable[[], T], timeout: float) -> T:
    """Repeat the call for as long as it raises `waking`, up to the timeout."""

    def say_so(tries: RetryCallState) -> None:
        error = tries.outcome and tries.outcome.exception()
        if tries.attempt_number == 1 and isinstance(error, AuditionError):
            logger.warning("%s Waiting for up to %g s.", error.message, timeout)

    return Retrying(
        retry=retry_if_exception(lambda e: isinstance(e, AuditionError) and e.code == "waking"),
        wait=wait_fixed(_POLL_SECONDS),
        stop=stop_after_delay(timeout),
        before_sleep=say_so,
        reraise=True,
    )(call)


def each_once_awake(
    ask: Callable[[list[str]], list[ComparedReply]], ids: list[str], timeout: float
) -> list[ComparedReply]:
    """Ask every model, then again those that are waking. At the timeout, they keep that error."""
    replies: dict[str, ComparedReply] = {}

    def ask_the_rest() -> None:
        nonlocal ids
        replies.update({each.submission_id: each for each in ask(ids)})
        waking = {n: r.error for n, r in replies.items() if r.error and r.error.code == "waking"}
        ids = list(waking)
        if ids:
            raise waking[ids[0]].exception()

    try:
        once_awake(ask_the_rest, timeout)
    except AuditionError as error:
        if error.code != "waking":
            raise
    return list(replies.values())
