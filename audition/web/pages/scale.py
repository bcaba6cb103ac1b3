"""The axis that the leaderboard's intervals are drawn along."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from audition.records.arena import Standing

_MOST_STEPS = 5


@dataclass(frozen=True)
class Scale:
    ticks: range

    @classmethod
    def of(cls, standings: Sequence[Standing]) -> "Scale":
        """Choose a scale, in round steps, that holds every interval."""
        low = min(each.rating_low or 0 for each in standings)
        high = max(low + 1, *(each.rating_high or 0 for each in standings))
        steps = (n * 10**power for power in range(1, 99) for n in (1, 2, 5))
        step = next(s for s in steps if math.ceil(high / s) - math.floor(low / s) <= _MOST_STEPS)
        return cls(range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step))

    def at(self, rating: float) -> str:
        """A rating's place as a share of the width, with room at each end for a label."""
        return f"{6 + 88 * (rating - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"
