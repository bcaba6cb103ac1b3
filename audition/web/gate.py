"""Limits the requests that one gateway process holds, and refuses the others at once."""

import asyncio

from audition.base.errors import TransientError
from audition.base.limits import Limits
from audition.base.metrics import Metrics
from audition.web.recent import RecentSetting

# A refusal or a probe waits for a turn of the event loop, which is as long as the work in it.
# With fewer in a turn, each costs more.
_STARTS_IN_A_TURN = 32


def gateway_busy() -> TransientError:
    return TransientError(
        "gateway_busy",
        "The gateway has as many requests open as it takes, so it has not begun this one.",
        "Try again shortly. If it lasts, the operator can add a replica or raise "
        "max_open_requests.",
    )


class Gate:
    """`async with` it holds a place for a request."""

    def __init__(self, limits: RecentSetting[Limits], metrics: Metrics) -> None:
        self._limits, self._open, self._expected = limits, 0, 0
        self._starting = asyncio.Semaphore(_STARTS_IN_A_TURN)
        self.refusals = metrics.requests.labels("POST", "other", 503)

    def expects_one_more(self) -> bool:
        """Say whether a request that has just come will find a place, in the loop's next turn."""
        if self._is_full(self._open + self._expected):
            return False
        if not self._expected:
            asyncio.get_running_loop().call_soon(self._expect_none)
        self._expected += 1
        return True

    async def __aenter__(self) -> None:
        """Take a place, or raise `gateway_busy`. Those that come together start a few at a time."""
        if self._is_full(self._open):
            raise gateway_busy()
        self._open += 1
        try:
            await self._starting.acquire()
        except asyncio.CancelledError:
            self._open -= 1
            raise
        asyncio.get_running_loop().call_soon(self._starting.release)

    async def __aexit__(self, *_: object) -> None:
        self._open -= 1

    def _is_full(self, count: int) -> bool:
        if count < self._limits.last.max_open_requests:
            return False
        self._limits.renew()  # The operator may have raised it, and no request gets far enough.
        return True

    def _expect_none(self) -> None:
        self._expected = 0
