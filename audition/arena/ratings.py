"""The Bradley-Terry model: i beats j with the chance expit(strength[i] - strength[j]).

Every function takes one group of models that battles link. Strengths are in log-odds, and sum to 0.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.special import expit

from audition.arena.tallies import Floats, Tallies, components

POINTS_PER_LOGIT = 400 / math.log(10)
MEAN_RATING = 1000

_MAX_STEPS = 2000
# Newton's error is about the square of its last step: here, 0.0002 points.
_LAST_STEP = 1e-3
DOUBTED_TIES = 4


@dataclass(frozen=True)
class RatingFit:
    strengths: Floats
    covariance: Floats

    def centred(self, weights: Floats) -> "RatingFit":
        """Measure errors from this weighted mean, so one little-known model does not blur all."""
        shares = weights / weights.sum()
        shared = self.covariance @ shares
        covariance = self.covariance - shared - shared[:, None] + shared @ shares
        return RatingFit(self.strengths, covariance)

    def inflated(self, ratios: Floats) -> "RatingFit":
        """Multiply each model's variance by its ratio, and keep the correlations."""
        return RatingFit(self.strengths, self.covariance * np.sqrt(np.outer(ratios, ratios)))


def elo(strengths: Floats) -> Floats:
    return MEAN_RATING + POINTS_PER_LOGIT * strengths


def rate(group: Tallies) -> RatingFit:
    """Return the maximum-likelihood strengths, and their covariance."""
    group = bounded(group)
    return estimate_from(group, likeliest(group))


def bounded(group: Tallies) -> Tallies:
    """Add an imagined tie wherever a strength would otherwise be infinite.

    That happens only to a set of models that has won, or lost, all its battles with the rest. Each
    such set gets one tie, shared among its opponents, which for two models is Jeffreys' prior.
    """
    labels = components(group.points > 0)
    if not labels.any():
        return group
    one_sided = group.battles * (labels[:, None] != labels)
    of_component = np.bincount(labels, one_sided.sum(axis=1))[labels]
    imagined = one_sided / np.minimum.outer(of_component, of_component)
    return replace(group, ties=group.ties + imagined)


def likeliest(group: Tallies, *, spread: float = math.inf, start: Floats | None = None) -> Floats:
    """Fit the strengths by Newton's method. `spread` is a normal prior's standard deviation."""
    strengths: Floats = np.zeros(len(group.models)) if start is None else start
    precision = spread**-2
    for _ in range(_MAX_STEPS):
        slope, information = _derivatives(group, _chances(strengths))
        information.flat[:: len(strengths) + 1] += precision
        # Nothing fixes the common level. Adding a constant pins it, and changes no difference.
        factor = linalg.cho_factor(information + 1, check_finite=False)
        step = linalg.cho_solve(factor, slope - precision * strengths, check_finite=False)
        # The curvature changes by at most exp(reach) along a step, so this much cannot overshoot.
        reach = float(np.abs(step[:, None] - step).max(where=group.battles > 0, initial=0))
        strengths = strengths + step * (math.log1p(reach) / reach if reach > 0.1 else 1)
        if reach < _LAST_STEP:
            return strengths
    raise ArithmeticError(f"the ratings did not settle in {_MAX_STEPS} steps")


def estimate_from(group: Tallies, strengths: Floats) -> RatingFit:
    """Take one Newton step from `strengths`, and compute the sandwich covariance there.

    A tie is the outcome nearest to what was expected, so only decided battles add noise. A model's
    first few ties are doubted, or a handful of them would pass for certainty.
    """
    chances = _chances(strengths)
    slope, information = _derivatives(group, chances)
    inverse = linalg.inv(information + 1, check_finite=False) - len(strengths) ** -2.0
    noise = _laplacian((group.wins + group.wins.T) * chances * chances.T)
    noise += np.diag(np.minimum(group.ties.sum(axis=1), DOUBTED_TIES) / 4)
    return RatingFit(strengths + inverse @ slope, inverse @ noise @ inverse)


def _chances(strengths: Floats) -> Floats:
    return np.asarray(expit(strengths[:, None] - strengths))


def _derivatives(group: Tallies, chances: Floats) -> tuple[Floats, Floats]:
    """Return the log-likelihood's gradient, and its Hessian negated."""
    expected = group.battles * chances
    return (group.points - expected).sum(axis=1), _laplacian(expected * chances.T)


def _laplacian(weights: Floats) -> Floats:
    return np.asarray(np.diag(weights.sum(axis=1)) - weights)
