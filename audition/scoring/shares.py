"""Counts verdicts into a score, and decides whether the score needs more replies."""

import math
from collections.abc import Sequence
from functools import cache

from audition.records import JudgedReply, Score

LOWEST_KEPT = 3


@cache
def wilson(passed: int, samples: int) -> tuple[float, float]:
    """Return the 95% interval for a share."""
    from scipy.stats import binomtest

    return tuple(binomtest(passed, samples).proportion_ci(method="wilson")) if samples else (0, 1)


def tally(judged: Sequence[JudgedReply], judge: str, caption: str = "") -> Score:
    """Count the verdicts into a score. An empty reply is a fail."""
    spoken = [each for each in judged if each.reply]
    read = [each for each in spoken if each.passed is not None]
    empty = len(judged) - len(spoken)
    passed, samples = sum(bool(each.passed) for each in read), len(read) + empty
    low, high = wilson(passed, samples)
    return Score(
        score=passed / samples if samples else None,
        standard_error=math.sqrt(passed * (samples - passed) / samples**3) if samples else None,
        low=low,
        high=high,
        samples=samples,
        empty=empty,
        unreadable=len(spoken) - len(read),
        judge=judge,
        caption=caption,
        lowest=sorted(read, key=lambda each: each.rating or 0)[:LOWEST_KEPT],
    )


def why_enough(score: Score, wanted: int, width: float, floor: float | None) -> str | None:
    """Say why no more replies are needed, or return None if they are.

    While the floor is inside the interval, sampling goes on past `wanted`.
    """
    if score.samples and score.high - score.low < width:
        return f"the interval is narrower than {width:g}"
    if score.samples >= wanted and (floor is None or not score.low < floor <= score.high):
        return f"{wanted} were asked for" if floor is None else "the interval is clear of the floor"
    return None
