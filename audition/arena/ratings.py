"""The Bradley-Terry model: i beats j with the chance expit(strength[i] - strength[j]).

Every function takes one group of models that battles link. Strengths are in log-odds, and sum to 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from audition.arena.elimination import Symmetric
from audition.arena.tallies import Floats, Tallies, components

POINTS_PER_LOGIT = 400 / math.log(10)
MEAN_RATING = 1000

_MAX_STEPS = 2000
# Newton's error is about the square of its last step: here, 0.0002 points.
_LAST_STEP = 1e-3
DOUBTED_TIES = 4
# From a start that puts two opponents further apart, Newton's method is slower than from zeros.
_WIDEST_START = 10


@dataclass(frozen=True)
class RatingFit:
    strengths: Floats
    variances: Floats
    covariance_times: Callable[[Floats], Floats]
    """Multiplies a matrix by the covariance, which would itself grow with the models' square."""

    def variances_of(self, weights: Floats) -> Floats:
        """Return the variance of each row's weighted sum of the strengths."""
        return np.asarray((self.covariance_times(weights.T).T * weights).sum(axis=1))

    def centred(self, weights: Floats) -> "RatingFit":
        """Measure errors from this weighted mean, so one little-known model does not blur all."""
        shares = weights / weights.sum()
        shared = self.covariance_times(shares[:, None])[:, 0]

        def times(columns: Floats) -> Floats:
            product = self.covariance_times(columns - np.outer(shares, columns.sum(axis=0)))
            return np.asarray(product - shares @ product)

        return RatingFit(self.strengths, self.variances - 2 * shared + shared @ shares, times)

    def inflated(self, ratios: Floats) -> "RatingFit":
        """Multiply each model's variance by its ratio, and keep the correlations."""
        scales = np.sqrt(ratios)[:, None]
        return RatingFit(
            self.strengths,
            self.variances * ratios,
            lambda columns: scales * self.covariance_times(scales * columns),
        )


Fitter = Callable[[Tallies], RatingFit]


def elo(strengths: Floats) -> Floats:
    return MEAN_RATING + POINTS_PER_LOGIT * strengths


def rate(group: Tallies, start: Floats | None = None) -> RatingFit:
    """Return the maximum-likelihood strengths, and their covariance. A `start` only saves time."""
    if start is not None and np.abs(_gaps(group, start)).max() > _WIDEST_START:
        start = None
    group = bounded(group)
    return estimate_from(group, likeliest(group, start=start))


def bounded(group: Tallies) -> Tallies:
    """Add an imagined tie wherever a strength would otherwise be infinite.

    That happens only to a set of models that has won, or lost, all its battles with the rest. Each
    such set gets one tie, shared among its opponents, which for two models is Jeffreys' prior.
    """
    scored = group.sides[:, group.wins + group.ties > 0]
    conceded = group.sides[::-1, group.losses + group.ties > 0]
    labels = components(len(group.models), np.hstack([scored, conceded]))
    if not labels.any():
        return group
    a, b = labels[group.sides]
    one_sided = group.battles * (a != b)
    of_component = np.bincount(labels, group.by_model(one_sided, one_sided))
    imagined = one_sided / np.minimum(of_component[a], of_component[b])
    return group.with_ties(group.ties + imagined)


def likeliest(group: Tallies, *, spread: float = math.inf, start: Floats | None = None) -> Floats:
    """Fit the strengths by Newton's method. `spread` is a normal prior's standard deviation."""
    strengths: Floats = np.zeros(len(group.models)) if start is None else start - start.mean()
    precision = spread**-2
    for _ in range(_MAX_STEPS):
        slope, spreads = _derivatives(group, strengths)
        information = _information(group, spreads, precision)
        step = group.pattern.factor(information).solve(slope - precision * strengths)
        step -= step.mean()
        # The curvature changes by at most exp(reach) along a step, so this much cannot overshoot.
        reach = float(np.abs(_gaps(group, step)).max())
        strengths = strengths + step * (math.log1p(reach) / reach if reach > 0.1 else 1)
        if reach < _LAST_STEP:
            return strengths
    raise ArithmeticError(f"the ratings did not settle in {_MAX_STEPS} steps")


def estimate_from(group: Tallies, strengths: Floats) -> RatingFit:
    """Take one Newton step from `strengths`, and compute the sandwich covariance there.

    A tie is the outcome nearest to what was expected, so only decided battles add noise. A model's
    first few ties are doubted, or a handful of them would pass for certainty.
    """
    size, (slope, spreads) = len(strengths), _derivatives(group, strengths)
    doubts = np.minimum(group.by_model(group.ties, group.ties), DOUBTED_TIES) / 4
    filling = _laplacian(group, (group.wins + group.losses) * spreads, doubts)
    pinned, diagonal = group.pattern.sandwich(_information(group, spreads), filling)
    noise = group.pattern.matrix(filling)

    def inverse_times(columns: Floats) -> Floats:
        product = pinned.solve(columns - columns.sum(axis=0) / size)
        return np.asarray(product - product.sum(axis=0) / size)

    # Row i of that inverse is row i of the pinned one, less means[i], less the vector `offsets`.
    means = pinned.solve(np.full(size, 1 / size))
    offsets = means - means.mean()
    of_offsets = noise @ offsets
    variances = (
        diagonal
        - 2 * (means * pinned.solve(doubts) + pinned.solve(of_offsets))
        + means * (means * doubts.sum() + 2 * doubts @ offsets)
        + offsets @ of_offsets
    )
    return RatingFit(
        strengths + inverse_times(slope),
        variances.clip(min=0),
        lambda columns: inverse_times(noise @ inverse_times(columns)),
    )


def _gaps(group: Tallies, strengths: Floats) -> Floats:
    a, b = group.sides
    return np.asarray(strengths[a] - strengths[b])


def _derivatives(group: Tallies, strengths: Floats) -> tuple[Floats, Floats]:
    """Return the log-likelihood's gradient, and the variance of one battle of each pair."""
    gaps = _gaps(group, strengths)
    chances, others, halves = expit(gaps), expit(-gaps), group.ties / 2
    surprises = (group.wins + halves) * others - (group.losses + halves) * chances
    return group.by_model(surprises, -surprises), chances * others


def _information(group: Tallies, spreads: Floats, precision: float = 0) -> Symmetric:
    """Return the Hessian negated, in a form that has an inverse."""
    information = _laplacian(group, group.battles * spreads, precision)
    if not precision:
        # Nothing fixes the common level. Pinning the best-known model changes no difference.
        information.diagonal[information.diagonal.argmax()] *= 2
    return information


def _laplacian(group: Tallies, weights: Floats, added: Floats | float) -> Symmetric:
    return Symmetric(group.by_model(weights, weights) + added, -weights)
