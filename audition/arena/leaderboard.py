"""The leaderboard, which lists every rated or deployed model, best first."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import ndtri

from audition.arena.ratings import elo, rate
from audition.arena.tallies import Tallies
from audition.records import Status
from audition.records.arena import Standing, Standings
from audition.registry import Registry
from audition.registry.views import ModelSummary

_Z_95 = ndtri(0.975)


def leaderboard(registry: Registry) -> Standings:
    return standings(Tallies.of(registry), registry.records.cards())


def standings(tallies: Tallies, cards: Mapping[str, ModelSummary]) -> Standings:
    """Rank each group in turn, then list the deployed models that have had no battle."""
    groups = enumerate(tallies.groups(), 1)
    table = [standing for number, group in groups for standing in _ranked(group, number)]
    rated = {standing.submission_id for standing in table}
    table += [
        Standing(submission_id=model, model_name=model)
        for model, card in cards.items()
        if card.status == Status.DEPLOYED and model not in rated
    ]
    return Standings(_described(each, cards.get(each.submission_id)) for each in table)


def _ranked(group: Tallies, number: int) -> Iterator[Standing]:
    estimate = rate(group)
    margins = _Z_95 * np.sqrt(estimate.covariance.diagonal())
    low, rating, high = (elo(estimate.strengths + side * margins).round(2) for side in (-1, 0, 1))
    wins, losses, ties = group.wins.sum(axis=1), group.wins.sum(axis=0), group.ties.sum(axis=1)
    battles = wins + losses + ties
    for n in np.argsort(-rating, kind="stable").tolist():
        yield Standing(
            submission_id=group.models[n],
            model_name=group.models[n],
            rating=rating[n],
            rating_low=low[n],
            rating_high=high[n],
            num_battles=int(battles[n]),
            win_ratio=(wins[n] + ties[n] / 2) / battles[n],
            wins=int(wins[n]),
            losses=int(losses[n]),
            ties=int(ties[n]),
            group=number,
        )


def _described(standing: Standing, card: ModelSummary | None) -> Standing:
    return Standing.model_validate(standing.model_dump() | card._asdict()) if card else standing
