"""Tests whether a model is below the bar. The test may be looked at any number of times.

It is Robbins' normal-mixture likelihood ratio, one-sided, on the gap between a model's strength
and the bar. Were that gap's estimate exactly normal, the ratio would be a supermartingale for a
model at or above the bar, and by Ville's inequality would ever reach 1/p with a chance under p.
"""

import math
from collections.abc import Collection
from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr

from audition.arena.ratings import (
    POINTS_PER_LOGIT,
    RatingFit,
    bounded,
    elo,
    estimate_from,
    likeliest,
)
from audition.arena.tallies import Floats, Tallies
from audition.records.arena import Assessment

# The size of shortfall that the test is quickest to find. Any value keeps it valid.
_TYPICAL_SHORTFALL = 50 / POINTS_PER_LOGIT
_MIN_DRAWS = 400


def assess(tallies: Tallies, models: Collection[str], percentile: float) -> dict[str, Assessment]:
    """Assess each of these models that has had a battle, against the bar of its own group."""
    wanted = set(models)
    return {
        model: assessment
        for group in tallies.groups()
        if not wanted.isdisjoint(group.models)
        for model, assessment in _assess(group, wanted, percentile).items()
    }


def p_values(shortfalls: Floats, standard_errors: Floats) -> Floats:
    """Return one over the likelihood ratio of a half-normal shortfall against none, at most 1."""
    signal = (_TYPICAL_SHORTFALL / standard_errors) ** 2
    z = shortfalls / standard_errors * np.sqrt(signal / (1 + signal))
    log_ratio = math.log(2) + log_ndtr(z) + z**2 / 2 - np.log1p(signal) / 2
    return np.asarray(np.exp(-np.maximum(log_ratio, 0)))


def _assess(group: Tallies, wanted: set[str], percentile: float) -> dict[str, Assessment]:
    # At the maximum itself, the likelihood of a model that loses every battle is flat, and its
    # shortfall would never be significant. So the expansion is about a point nearer to the null.
    nearer = likeliest(group, spread=_TYPICAL_SHORTFALL)
    shortfalls, errors = _shortfalls(estimate_from(group, nearer), percentile)
    ratings = elo(likeliest(bounded(group), start=nearer))
    bar = _bar(ratings, percentile).item()
    columns = (
        group.battles.sum(axis=1),
        ratings,
        POINTS_PER_LOGIT * shortfalls,
        POINTS_PER_LOGIT * errors,
        p_values(shortfalls, errors),
    )
    return {
        model: Assessment(
            num_battles=round(battles),
            rating=rating,
            bar=bar,
            models=len(group.models),
            shortfall=shortfall,
            standard_error=error,
            p_value=p_value,
        )
        for model, (battles, rating, shortfall, error, p_value) in zip(
            group.models, np.transpose(columns).tolist(), strict=True
        )
        if model in wanted
    }


def _shortfalls(estimate: RatingFit, percentile: float) -> tuple[Floats, Floats]:
    """Return how far each model is below the bar, and the standard errors.

    The errors are bootstrapped, since a percentile has no derivative.
    """
    strengths = estimate.strengths
    # The covariance is singular, which rules out Cholesky's root.
    variances, axes = np.linalg.eigh(estimate.covariance)
    noise = _standard_draws(len(strengths)) @ (axes * np.sqrt(variances.clip(0)) @ axes.T)
    bar = _bar(strengths, percentile)
    slips = _bar(strengths + noise, percentile) - bar
    # Among near-equal models with nobody just above them, the bar is the luckiest one's estimate.
    # A draw has sqrt(2) times the noise of the estimate, so its drift shows how much is luck.
    luck = max(slips.mean(), 0) / (math.sqrt(2) - 1)
    errors = np.sqrt(np.mean((slips - noise) ** 2, axis=0))
    # A model that is itself the bar in every draw has no error, and no shortfall either.
    return bar - luck - strengths, np.maximum(errors, 1e-6)


def _bar(strengths: Floats, percentile: float) -> Floats:
    """Take a percentile along the last axis, at a tenth of numpy's cost for a small field."""
    ranked, place = np.sort(strengths), percentile / 100 * (strengths.shape[-1] - 1)
    below, above = ranked[..., [math.floor(place)]], ranked[..., [math.ceil(place)]]
    return np.asarray(below + (above - below) * (place % 1))


@lru_cache(maxsize=4)
def _standard_draws(size: int) -> Floats:
    """Draw normal noise with exactly mean 0 and covariance 1. It is fixed, so decisions repeat."""
    pairs = max(_MIN_DRAWS // 2, size)
    normal = np.random.default_rng(0).standard_normal((pairs, size))
    half = np.linalg.qr(normal).Q * math.sqrt(pairs)
    return np.concatenate([half, -half])
