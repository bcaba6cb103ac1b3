"""Tests whether a model is below the bar, or above another. It may be looked at again and again.

It is Robbins' mixture likelihood ratio, one-sided, on the gap between a model's strength
and a floor under the bar. Were that gap's estimate exactly normal, the ratio would be a
supermartingale for a model at or above the bar, and by Ville's inequality would ever reach 1/p
with a chance under p.
"""

import math
from collections.abc import Collection

import numpy as np
from scipy.special import log_ndtr

from audition.arena.bar import Floor, by_neighbours, by_spread, models_below, percentile_of
from audition.arena.imported_votes import Places
from audition.arena.ratings import (
    POINTS_PER_LOGIT,
    Fitter,
    RatingFit,
    bounded,
    elo,
    estimate_from,
    likeliest,
)
from audition.arena.tallies import Floats, Tallies
from audition.records.arena import Assessment

# The test bets this share on a shortfall of exactly this many points, and the rest on a half-normal
# one of that scale. Any values keep it valid.
_TYPICAL_SHORTFALL, _TYPICAL_SHARE = 50, 0.8


def assess(
    tallies: Tallies, models: Collection[str], percentile: float, fitter: Fitter | None = None
) -> dict[str, Assessment]:
    """Assess each of these models that has had a battle, against the bar of its own group.

    A `fitter` takes the place of the plain rating.
    """
    wanted = set(models)
    return {
        model: assessment
        for group in tallies.groups
        if not wanted.isdisjoint(group.models)
        for model, assessment in _assess(group, wanted, percentile, fitter).items()
    }


def p_values(shortfalls: Floats, standard_errors: Floats) -> Floats:
    """Return one over the likelihood ratio of a shortfall against none, at most 1."""
    signal = (_TYPICAL_SHORTFALL / standard_errors) ** 2
    typical = signal * (shortfalls / _TYPICAL_SHORTFALL - 0.5)
    z = shortfalls / standard_errors * np.sqrt(signal / (1 + signal))
    any_size = math.log(2) + log_ndtr(z) + z**2 / 2 - np.log1p(signal) / 2
    ratio = np.logaddexp(math.log(_TYPICAL_SHARE) + typical, math.log1p(-_TYPICAL_SHARE) + any_size)
    return np.asarray(np.exp(-np.maximum(ratio, 0)))


def fitted(group: Tallies, fitter: Fitter | None) -> tuple[RatingFit, Floats]:
    """Return the fit that is tested, with errors that allow for voters, and the ratings."""
    if fitter:
        fit = fitter(group)
        ratings = elo(fit.strengths)
    else:
        # At the maximum itself, the likelihood of a model that loses every battle is flat, and its
        # shortfall would never be significant. So the expansion is about a point nearer the null.
        nearer = likeliest(group, spread=_TYPICAL_SHORTFALL / POINTS_PER_LOGIT)
        fit, ratings = estimate_from(group, nearer), elo(likeliest(bounded(group), start=nearer))
    inflation = np.maximum(group.totals["inflation"], group.totals["own_inflation"])
    return fit.centred(group.effective_battles).inflated(inflation), ratings


def _assess(
    group: Tallies, wanted: set[str], percentile: float, fitter: Fitter | None
) -> dict[str, Assessment]:
    fit, ratings = fitted(group, fitter)
    totals, battles = group.totals, group.effective_battles
    judged = np.flatnonzero([model in wanted for model in group.models])
    bar = percentile_of(ratings, percentile)
    columns = (group.votes, battles.round(2), totals["voters"], totals["imported"], ratings)
    rows = zip(
        judged.tolist(),
        *(column[judged].tolist() for column in columns),
        *_tested(fit, judged, percentile).tolist(),
        strict=True,
    )
    return {
        group.models[place]: Assessment(
            num_battles=votes,
            effective_battles=effective,
            voters=voters + unnamed,
            rating=rating,
            bar=bar,
            models=len(group.models),
            shortfall=shortfall,
            standard_error=error,
            p_value=p_value,
        )
        for place, votes, effective, voters, unnamed, rating, shortfall, error, p_value in rows
    }


def _tested(fit: RatingFit, judged: Places, percentile: float) -> Floats:
    """Return the shortfalls, their errors and the p-values, each by the floor that proves more."""
    below = models_below(len(fit.strengths), percentile)
    near, wide = (
        _against(floor(fit, judged, max(below, 1)), fit, judged)
        for floor in (by_neighbours, by_spread)
    )
    figures = np.where(wide[2] < near[2], wide, near)
    if not below:  # Nobody is below the lowest.
        figures[0], figures[2] = figures[0].clip(max=0), 1
    return figures


def _against(floor: Floor, fit: RatingFit, judged: Places) -> Floats:
    contrasts = floor.weights - (np.arange(len(fit.strengths)) == judged[:, None])
    shortfalls = POINTS_PER_LOGIT * (contrasts @ fit.strengths - floor.margins)
    variances = fit.variances_of(contrasts) + floor.variances
    errors = POINTS_PER_LOGIT * np.sqrt(variances)
    return np.array([shortfalls, errors, p_values(shortfalls.clip(min=0), errors)])
