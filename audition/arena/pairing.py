"""Chooses which two models battle next, for what that will tell.

That is who is below the bar, and who is better than a champion that can be replaced.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import expit, ndtr

from audition.arena.bar import percentile_of
from audition.arena.policy import Retirement
from audition.arena.ratings import POINTS_PER_LOGIT
from audition.arena.tallies import Floats
from audition.registry import Registry
from audition.registry.vote_sums import StoredRating

# In Elo points. A newcomer counts as no more doubtful than this.
_MAX_DOUBT = 50
# Every model goes on meeting every other, and no one service takes all the load.
_MIN_WEIGHT = 1 / 8

_Gaps = Mapping[str, tuple[float, float]]
"""How far each rated model is below its group's bar, and its rating's standard error."""


class Pairing:
    """The ratings when the votes were last summed, from which battles are drawn with no fit."""

    def __init__(self, registry: Registry, policy: Retirement) -> None:
        self._gaps, self._policy = _gaps_to_the_bar(registry.vote_sums.estimates(), policy), policy
        lineups = (each.lineup for each in registry.channels.all())
        self._champions = {each.champion for each in lineups if each.auto_promote}

    def weights(self, candidates: Sequence[str]) -> dict[str, float]:
        """Return how much each candidate's battles would tell, with 1 for the most."""
        weights = _gaps_and_weights(candidates, self._gaps, self._policy, self._champions)[1]
        return dict(zip(candidates, weights.tolist(), strict=True))

    def choose(self, candidates: Sequence[str], rng: random.Random) -> tuple[str, str]:
        """Draw two of the candidates, for side a and side b."""
        chances = _chances(candidates, self._gaps, self._policy, self._champions)
        (pair,) = rng.choices(range(chances.size), chances.ravel().tolist())
        a, b = divmod(pair, len(candidates))
        return candidates[a], candidates[b]


def pair_chances(
    candidates: Sequence[str],
    estimates: Mapping[str, StoredRating],
    policy: Retirement,
    champions: Collection[str] = (),
) -> Floats:
    """Return the symmetric matrix of each pair's chance to battle."""
    return _chances(candidates, _gaps_to_the_bar(estimates, policy), policy, champions)


def _chances(
    candidates: Sequence[str], known: _Gaps, policy: Retirement, champions: Collection[str]
) -> Floats:
    gaps, weights = _gaps_and_weights(candidates, known, policy, champions)
    # A battle tells most when either side could win.
    wins = expit((gaps[:, None] - gaps) / POINTS_PER_LOGIT)
    chances = np.outer(weights, weights) * np.maximum(4 * wins * (1 - wins), _MIN_WEIGHT)
    np.fill_diagonal(chances, 0)
    return np.asarray(chances / chances.sum())


def _gaps_and_weights(
    candidates: Sequence[str], known: _Gaps, policy: Retirement, champions: Collection[str]
) -> tuple[Floats, Floats]:
    """Return how far each model is below the bar, and how much its battles would tell."""
    gaps, errors = np.transpose([known.get(model, (0, np.inf)) for model in candidates])
    # A model at the bar is given nearly a suspect's share, since the bar is measured by it.
    at_risk = ndtr(gaps / errors + 1) * [model not in policy.pinned for model in candidates]
    doubts = np.minimum(errors, _MAX_DOUBT) * at_risk
    for place in (n for n, model in enumerate(candidates) if model in champions):
        doubts = np.maximum(doubts, _contest(place, gaps, errors))
    return gaps, np.maximum(doubts / (doubts.max() or 1), _MIN_WEIGHT)


def _contest(champion: int, gaps: Floats, errors: Floats) -> Floats:
    """Return the doubt about each model's lead over a champion, who shares the greatest."""
    of_leads = np.hypot(errors, errors[champion])
    doubts = np.minimum(of_leads, _MAX_DOUBT) * ndtr((gaps[champion] - gaps) / of_leads + 1)
    doubts[champion] = np.delete(doubts, champion).max(initial=0)
    return np.asarray(doubts)


def _gaps_to_the_bar(estimates: Mapping[str, StoredRating], policy: Retirement) -> _Gaps:
    ratings = defaultdict(list)
    for each in estimates.values():
        ratings[each.group].append(each.rating)
    bars = {n: percentile_of(np.array(some), policy.bar_percentile) for n, some in ratings.items()}
    return {name: (bars[e.group] - e.rating, e.standard_error) for name, e in estimates.items()}
