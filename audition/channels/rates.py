"""Measures a share of things that users did, allowing for each user doing many alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from audition.arena.tallies import Floats
from audition.records.channels import Measured


class EffectiveCounts(NamedTuple):
    """As many independent hits and misses as would say as much. Neither need be whole."""

    hits: float
    misses: float

    @classmethod
    def of(cls, hits: Floats, voters: Sequence[int], weights: Floats) -> "EffectiveCounts":
        total, share = weights.sum(), float(np.average(hits, weights=weights))
        sums = np.bincount(np.unique(voters, return_inverse=True)[1], weights * (hits - share))
        variance = (sums**2).sum() * len(sums) / max(len(sums) - 1, 1) / total**2
        if_independent = share * (1 - share) / max(total - 1, 1)
        size = total / max(variance / if_independent if if_independent > 1e-18 else 1, 1)
        return cls(share * size, (1 - share) * size)

    def share(self) -> Measured:
        """Return the share with Clopper and Pearson's interval, as Korn and Graubard apply it."""
        hits, misses = self
        return Measured(
            value=hits / (hits + misses),
            low=betaincinv(hits, misses + 1, 0.025) if hits else 0,
            high=betaincinv(hits + 1, misses, 0.975) if misses else 1,
        )

    def p_value(self) -> float:
        """Return the chance of so many hits from a fair coin."""
        return float(betainc(self.hits, self.misses + 1, 0.5)) if self.hits else 1
