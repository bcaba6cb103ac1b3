"""A model's rating over time: its own votes up to each moment, against today's opponents.

The opponents keep their present ratings, so each point is a fit of one number.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from audition.arena.imported_votes import Places
from audition.arena.influence import capped_weights
from audition.arena.leaderboard import Z_95, FittedRatings
from audition.arena.own_votes import LOST, TIED, WON, OwnVotes, own_votes
from audition.arena.ratings import DOUBTED_TIES, MEAN_RATING, POINTS_PER_LOGIT, elo
from audition.arena.tallies import Floats
from audition.records.ratings import RatingPoint
from audition.registry import Registry

MAX_POINTS = 30

# No weight of votes can put a strength further than this, in log-odds, from every opponent's.
_REACH = 50


@dataclass(frozen=True)
class _Estimate:
    strength: float
    variance: float


def history(registry: Registry, fit: FittedRatings, model: str) -> list[RatingPoint]:
    """Return the model's ratings, oldest first. The last is the leaderboard's."""
    if model not in fit.rows:
        return []
    return points(fit, model, own_votes(registry, model, fit.places, fit.version.last_vote))


def points(fit: FittedRatings, model: str, votes: OwnVotes) -> list[RatingPoint]:
    if not len(votes):
        return []
    present, place = fit.rows[model], fit.places[model]
    met, opponent = np.unique(votes["opponent"], return_inverse=True)
    cells = votes["outcome"].astype(np.int64) * len(met) + opponent
    kept = np.zeros((3, len(met)))
    kept[[WON, LOST, TIED]] = fit.tallies.against(place)[:, met]
    weights = _weights(votes, cells, kept.ravel())
    ratings = [fit.rows[fit.tallies.models[n]].rating for n in met]
    strengths = (np.array(ratings, float) - MEAN_RATING) / POINTS_PER_LOGIT

    moments = _moments(votes["time"])
    steps = np.searchsorted(moments, votes["time"])
    sums = np.bincount(steps * kept.size + cells, weights, len(moments) * kept.size)
    so_far = sums.reshape(len(moments), *kept.shape).cumsum(axis=0)
    counts = np.bincount(steps).cumsum().tolist()

    last = RatingPoint.model_validate({**vars(present), "timestamp": _time(moments[-1])})
    final, inflation = _estimate(kept, strengths), fit.tallies.totals["inflation"][place]
    earlier = []
    for moment, count, summed in zip(moments[:-1], counts, so_far, strict=False):
        # A cached fit may be from before a void or a restore, and so differ in its votes.
        if not summed.any() or count >= last.num_battles:
            continue
        then = _estimate(summed, strengths)
        # An estimate from some votes errs as the one from all does, and by the variance gained.
        gained = max(then.variance - final.variance, 0) * inflation * (Z_95 * POINTS_PER_LOGIT) ** 2
        margin = np.sqrt((last.rating_high - last.rating) ** 2 + gained)
        low, rating, high = (elo(np.array(then.strength)) + margin * np.arange(-1, 2)).round(2)
        figures = {"rating": rating, "rating_low": low, "rating_high": high}
        earlier.append(RatingPoint(timestamp=_time(moment), num_battles=count, **figures))
    return [*earlier, last]


def _weights(votes: OwnVotes, cells: Places, kept: Floats) -> Floats:
    """Cap each voter on this model, then scale to the kept sums, which have the opponents' caps."""
    weights = capped_weights(votes["voter"].tolist())
    return np.asarray(weights * kept[cells] / np.bincount(cells, weights)[cells])


def _moments(times: Floats) -> Floats:
    """Choose times with about as many others between them, ending with the last."""
    distinct = np.unique(times)
    ends = np.ceil(np.arange(1, MAX_POINTS + 1) * len(distinct) / MAX_POINTS).astype(int)
    return np.asarray(distinct[np.unique(ends) - 1])


def _estimate(sums: Floats, opponents: Floats) -> _Estimate:
    """Fit one strength to its outcomes against known ones, by the rules of `ratings`."""
    wins, losses, ties = sums[WON], sums[LOST], sums[TIED]
    if not ties.any() and not (wins.any() and losses.any()):
        ties = (wins + losses) / max((wins + losses).sum(), np.finfo(float).tiny)
    battles, scored = wins + losses + ties, (wins + ties / 2).sum()
    reach = opponents.min() - _REACH, opponents.max() + _REACH
    strength = brentq(lambda s: battles @ expit(s - opponents) - scored, *reach)
    spread = expit(strength - opponents) * expit(opponents - strength)
    noise = (wins + losses) @ spread + min(ties.sum(), DOUBTED_TIES) / 4
    return _Estimate(strength, noise / (battles @ spread) ** 2)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
