"""From verdicts to a score, and from a score to whether more replies are needed."""

import math
import statistics
from collections.abc import Sequence

from audition.records import JudgedReply, Score

LOWEST_KEPT = 3

_Z = statistics.NormalDist().inv_cdf(0.975)


def wilson(passed: int, samples: int) -> tuple[float, float]:
    """The 95% interval for a share."""
    if not samples:
        return 0.0, 1.0
    middle = (passed + _Z**2 / 2) / (samples + _Z**2)
    reach = _Z * math.sqrt(passed * (samples - passed) / samples + _Z**2 / 4) / (samples + _Z**2)
    return middle - reach if passed else 0.0, middle + reach if passed < samples else 1.0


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
    """None while more replies are needed. A floor inside the interval asks for more than wanted."""
    if score.samples and score.high - score.low < width:
        return f"the interval is narrower than {width:g}"
    if score.samples >= wanted and (floor is None or not score.low < floor <= score.high):
        return f"{wanted} were asked for" if floor is None else "the interval is clear of the floor"
    return None
