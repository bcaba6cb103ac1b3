"""Tells a hung engine from a busy one: a busy engine makes progress, however long its queue."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

LOOK_SECONDS = 5
# Looks without progress. They are counted, not timed, so a laptop's sleep is no hang.
_LOOKS_BEFORE_PROBE, _LOOKS_BEFORE_HUNG = 2, 8
HUNG_SECONDS = _LOOKS_BEFORE_HUNG * LOOK_SECONDS


async def until_hung(
    progress: Callable[[], Awaitable[object]],
    probe: Callable[[], Awaitable[object]],
    look_seconds: float = LOOK_SECONDS,
) -> None:
    """Return once `progress` has stopped changing, although the engine was given a probe."""

    async def quietly() -> None:
        with suppress(Exception):  # An error is an answer too.
            await probe()

    seen, still, probing = await progress(), 0, None
    try:
        while still < _LOOKS_BEFORE_HUNG:
            now, _ = await asyncio.gather(progress(), asyncio.sleep(look_seconds))
            is_answered = probing is not None and probing.done()
            if is_answered:
                probing = None
            seen, still = now, 0 if is_answered or now != seen else still + 1
            if still >= _LOOKS_BEFORE_PROBE and probing is None:
                probing = asyncio.create_task(quietly())
    finally:
        if probing:
            probing.cancel()
