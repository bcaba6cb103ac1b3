"""Request rates, counted in this process. A subject's minute starts with its first request."""

import math
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from audition.base.errors import TransientError


class RateError(TransientError):
    retry_after = 1


class Allowance(NamedTuple):
    subject: str
    per_minute: int
    what: str
    """What is counted, in words for the caller."""


@dataclass(slots=True)
class _Minute:
    ends_at: float
    count: int = 0


class Rates:
    """The counts. Use them only on the event loop, where nothing comes between a test and a hit."""

    def __init__(self) -> None:
        # Oldest first. With a new limit, a subject starts a new minute.
        self._minutes = OrderedDict[Allowance, _Minute]()

    def count(self, *allowances: Allowance) -> None:
        """Count a request against each allowance. If one is used up, raise and count nothing."""
        minutes, now = self._minutes, time.monotonic()
        while minutes and next(iter(minutes.values())).ends_at <= now:
            minutes.popitem(last=False)
        for each in allowances:
            minute = minutes.get(each)
            if minute and minute.count >= each.per_minute:
                raise _refusal(each, math.ceil(minute.ends_at - now))
        for each in allowances:
            minutes.setdefault(each, _Minute(now + 60)).count += 1

    def refund(self, allowance: Allowance) -> None:
        """Take back a request that was just counted."""
        minute = self._minutes.get(allowance)
        if minute and minute.count:
            minute.count -= 1


def _refusal(allowance: Allowance, seconds: int) -> RateError:
    error = RateError(
        "rate_limited",
        f"The gateway takes {allowance.per_minute:,} {allowance.what} in a minute.",
        f"Try again in {seconds} s.",
    )
    error.retry_after = seconds
    return error
