"""Request rates, counted in this process over the last minute."""

import math
import time

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from audition.base.errors import TransientError


class RateError(TransientError):
    retry_after = 1


class Rates:
    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())

    def count(self, subject: str, per_minute: int, what: str) -> None:
        """Count a request, or raise if it is one too many. A refused request is not counted."""
        rate = RateLimitItemPerMinute(per_minute)
        if self._limiter.hit(rate, subject):
            return
        reset = self._limiter.get_window_stats(rate, subject).reset_time
        seconds = max(1, math.ceil(reset - time.time()))
        error = RateError(
            "rate_limited",
            f"The gateway takes {per_minute:,} {what} in a minute.",
            f"Try again in {seconds} s.",
        )
        error.retry_after = seconds
        raise error
