"""Keeps the sums of all votes, so that a rating need not read each one."""

import io
import json
import zlib

import numpy as np

from audition.arena.clustering import inflation
from audition.arena.counted_votes import AllVotes, VoteSet, cast_here
from audition.arena.imported_votes import places_in
from audition.arena.influence import MIN_CAP, Influence
from audition.arena.ratings import MEAN_RATING, POINTS_PER_LOGIT, Fitter, RatingFit, elo, rate
from audition.arena.tallies import TOTALS, Tallies
from audition.registry import Registry
from audition.registry.vote_sums import StoredRating, StoredSums

# The votes are summed again once they have grown by this share.
_GROWTH = 0.001


def current(registry: Registry, *, exact: bool = False) -> Tallies:
    """Return the capped tallies of every vote that counts.

    Unless they must be `exact`, the last few votes are capped apart from the rest.
    """
    stored = registry.vote_sums.get()
    if stored:
        tallies, newer = _unpack(stored.pair_sums), registry.votes.last_number() - stored.last_vote
        if not newer:
            return tallies
        if not exact and newer <= _GROWTH * tallies.votes.sum() / 2:
            latest = cast_here(registry, stored.last_vote).without(registry.voters.voided())
            return _with(tallies, latest)
    return renew(registry)


def renew(registry: Registry) -> Tallies:
    """Sum every vote, and store the sums with the estimates that pairing goes by."""
    votes = AllVotes.of(registry)
    tallies, estimates = summed(Influence.of(votes.counted()), warm_fitter(registry))
    registry.vote_sums.put(StoredSums(votes.edition, votes.last_vote, _pack(tallies)), estimates)
    return tallies


def warm_fitter(registry: Registry) -> Fitter:
    """Return a way to rate a group that starts from the stored estimates, which saves steps."""
    ratings = {model: each.rating for model, each in registry.vote_sums.estimates().items()}

    def fit(group: Tallies) -> RatingFit:
        known = np.array([ratings.get(model, MEAN_RATING) for model in group.models])
        return rate(group, known / POINTS_PER_LOGIT)

    return fit


def summed(influence: Influence, fit: Fitter = rate) -> tuple[Tallies, dict[str, StoredRating]]:
    tallies = influence.tallies(influence.weights)
    estimates = estimates_of(tallies, fit)
    ratings = [estimates[model].rating if model in estimates else 0 for model in tallies.models]
    figures = inflation(influence, np.array(ratings) / POINTS_PER_LOGIT)
    tallies.totals["inflation"], tallies.totals["own_inflation"] = figures
    return tallies, estimates


def estimates_of(tallies: Tallies, fitter: Fitter = rate) -> dict[str, StoredRating]:
    estimates: dict[str, StoredRating] = {}
    for number, group in enumerate(tallies.groups, 1):
        fit = fitter(group).centred(group.effective_battles)
        errors = POINTS_PER_LOGIT * np.sqrt(fit.variances)
        figures = zip(group.models, elo(fit.strengths).tolist(), errors.tolist(), strict=True)
        estimates |= {model: StoredRating(number, *rest) for model, *rest in figures}
    return estimates


def _with(tallies: Tallies, latest: VoteSet) -> Tallies:
    influence = Influence.of(latest)
    added = influence.tallies(influence.weights_under(np.full(len(latest.models), MIN_CAP, float)))
    models = sorted({*tallies.models, *added.models})
    totals, results = np.zeros(len(models), TOTALS), []
    for part in (tallies, added):
        places, (sides, tied, weights) = places_in(models, part.models), part.results()
        results.append((places[sides], tied, weights))
        for name in ("wins", "losses", "ties", "imported", "earlier"):
            totals[name][places] += part.totals[name]
        for name in ("voters", "inflation", "own_inflation"):
            totals[name][places] = np.maximum(totals[name][places], part.totals[name])
    sides, tied, weights = map(np.hstack, zip(*results, strict=True))
    return Tallies.summed(models, sides, tied, weights, totals)


def _pack(tallies: Tallies) -> bytes:
    """Write zlib over an npz file of the arrays that the tallies are made of."""
    file, models = io.BytesIO(), json.dumps(list(tallies.models)).encode()
    sums = np.stack([tallies.wins, tallies.losses, tallies.ties])
    np.savez(
        file, models=models, totals=tallies.totals, sides=tallies.sides.astype("<u2"), sums=sums
    )
    return zlib.compress(file.getvalue(), level=1)


def _unpack(packed: bytes) -> Tallies:
    with np.load(io.BytesIO(zlib.decompress(packed))) as arrays:
        models, sides = json.loads(arrays["models"].item()), arrays["sides"].astype(np.int64)
        wins, losses, ties = arrays["sums"]
        return Tallies(models, sides, wins, losses, ties, arrays["totals"])
