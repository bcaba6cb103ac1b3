"""Places the bar no higher than the votes warrant, for each model that is to be judged.

A percentile of noisy ratings can be far too high: where half the models are equal and the rest are
better, it is the luckiest of the equals. But a model is at the bar or above only if some number of
the others are no better than it. Each floor here is for the best of that many, however chosen.
"""

import math
from typing import NamedTuple

import numpy as np

from audition.arena.imported_votes import Places
from audition.arena.ratings import RatingFit
from audition.arena.tallies import Floats

# All in standard errors. They were set by simulation, to keep the error rate in the hardest fields.
_BENEFIT_OF_DOUBT = 3
_SOFTNESS = 2
_UNSEEN_SPREAD, _UNSEEN_VARIANCE = 0.2, 0.45

# `by_spread` uses the models whose error is within this many times the median one.
_WELL_MEASURED = 1.5
# It is used only for a bar near the middle or above, which is at most this many deviations down.
_MAX_REACH = 1.1


class Floor(NamedTuple):
    """For each judged model, a weighted mean of the others' strengths, less a margin."""

    weights: Floats
    margins: Floats
    variances: Floats
    """What the choice of weights adds to the mean's variance."""


def percentile_of(ratings: Floats, percentile: float) -> float:
    """Take a percentile, at a tenth of numpy's cost for a small field."""
    place = percentile / 100 * (len(ratings) - 1)
    return float(np.interp(place, np.arange(len(ratings)), np.sort(ratings)))


def models_below(size: int, percentile: float) -> int:
    """Return how many others must be no better than a model, for it to be at the bar or above."""
    return math.ceil(round(percentile / 100 * (size - 1), 9))


def by_neighbours(fit: RatingFit, judged: Places, below: int) -> Floor:
    """Take a soft maximum of the lowest others. This suits a field that is spread out.

    A model that is little known counts as low, so a newcomer's luck cannot lift the bar.
    """
    variances = fit.variances
    errors = np.sqrt(variances)
    at_least = fit.strengths - _BENEFIT_OF_DOUBT * errors
    ranked = np.argsort(at_least, kind="stable")[: below + 1]
    skipped = np.maximum.accumulate(ranked[:-1] == judged[:, None], axis=1)
    lowest = np.where(skipped, ranked[1:], ranked[:-1])
    softness = _SOFTNESS * np.median(errors[lowest[:, -3:]], axis=1)
    shares = np.exp((at_least[lowest] - at_least[lowest[:, -1:]]) / softness[:, None])
    weights = np.zeros((len(judged), len(errors)))
    np.put_along_axis(weights, lowest, shares / shares.sum(axis=1, keepdims=True), axis=1)
    # The weights favour the lucky. Stein's lemma gives that luck's mean and its variance.
    luck = (weights**2 * (1 - 2 * weights)) @ variances**2 + (weights**2 @ variances) ** 2
    return Floor(weights, _noise_within(fit, weights) / softness, luck / softness**2)


def by_spread(fit: RatingFit, judged: Places, below: int) -> Floor:
    """Go down from the others' mean by Cantelli's inequality. This suits nearly equal models."""
    variances = fit.variances
    is_other = np.arange(len(variances)) != judged[:, None]
    used = is_other & (variances <= _WELL_MEASURED**2 * np.median(variances))
    count, above = np.maximum(used.sum(axis=1), 1), len(variances) - 1 - below
    weights = used / count[:, None]
    noise = _noise_within(fit, weights)
    spread = weights @ fit.strengths**2 - (weights @ fit.strengths) ** 2 - noise
    # A small spread can hide in the noise, the more so among few models.
    blur = noise.clip(0) * np.sqrt(2 / count)
    deviation = np.sqrt((spread + _UNSEEN_VARIANCE * blur).clip(0)) + _UNSEEN_SPREAD * np.sqrt(blur)
    reach = np.sqrt(above / np.maximum(count - above, 1e-9))
    applies = (reach <= _MAX_REACH) & used.any(axis=1)
    margins = np.where(applies, reach * deviation, np.inf)
    return Floor(weights, margins, np.zeros(len(judged)))


def _noise_within(fit: RatingFit, weights: Floats) -> Floats:
    """Return the weighted variance among the strengths that noise alone would give."""
    return np.asarray(weights @ fit.variances - fit.variances_of(weights))
