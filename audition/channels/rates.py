"""Measures a share of things that users did, allowing for each user doing many alike."""

from collections.abc import Sequence

import numpy as np

from audition.arena.tallies import Floats
from audition.records.channels import Measured
from audition.scoring.shares import wilson


def effective_share(hits: Floats, voters: Sequence[int], weights: Floats) -> tuple[float, int]:
    """Return the weighted mean, and the number of independent hits that would say as much."""
    total, share = weights.sum(), float(np.average(hits, weights=weights))
    sums = np.bincount(np.unique(voters, return_inverse=True)[1], weights * (hits - share))
    variance = (sums**2).sum() * len(sums) / max(len(sums) - 1, 1) / total**2
    if_independent = share * (1 - share) / max(total - 1, 1)
    inflation = variance / if_independent if if_independent > 1e-18 else 1
    return share, max(1, round(total / max(inflation, 1)))


def measured_share(hits: Floats, voters: Sequence[int], weights: Floats) -> Measured:
    """Return the share with Wilson's interval, at its effective size."""
    share, size = effective_share(hits, voters, weights)
    low, high = wilson(round(share * size), size)
    return Measured(value=share, low=min(low, share), high=max(high, share))
