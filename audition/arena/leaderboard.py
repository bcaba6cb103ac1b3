"""The leaderboard, which lists every rated or deployed model, best first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from audition.arena import sums
from audition.arena.counted_votes import AllVotes
from audition.arena.influence import Influence
from audition.arena.ratings import Fitter, RatingFit, elo, rate
from audition.arena.style_control import fit_style, styled_votes
from audition.arena.tallies import Tallies
from audition.records import Status
from audition.records.arena import Standing, Standings
from audition.registry import Registry
from audition.registry.views import ModelSummary
from audition.registry.votes import VotesVersion

Z_95 = ndtri(0.975)
# These are the defaults, which pydantic is slow to copy.
_UNDESCRIBED: dict[str, Any] = {"scores": {}, "changed_settings": {}}


@dataclass(frozen=True)
class FittedRatings:
    """All that the leaderboard takes from the votes. It holds for as long as their `version`."""

    version: VotesVersion
    tallies: Tallies
    rows: Mapping[str, Standing]
    """Each rated model's figures, in the leaderboard's order."""
    style_control: bool = False

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each rated model is in the tallies."""
        return {model: n for n, model in enumerate(self.tallies.models) if model in self.rows}

    def between(self, model: str, opponent: str) -> tuple[float, float, float]:
        """Return the weight of a model's wins, losses and ties against another."""
        if model not in self.places or opponent not in self.places:
            return 0, 0, 0
        wins, losses, ties = self.tallies.against(self.places[model])[:, self.places[opponent]]
        return float(wins), float(losses), float(ties)

    def standings(self, cards: Mapping[str, ModelSummary]) -> Standings:
        """Describe the rated models, then list the deployed ones that have had no battle."""
        styled = 0 if self.style_control else None
        unrated = (
            Standing(submission_id=model, model_name=model, styled_battles=styled)
            for model, card in cards.items()
            if card.status == Status.DEPLOYED and model not in self.rows
        )
        table = [*self.rows.values(), *unrated]
        return Standings(_described(each, cards.get(each.submission_id)) for each in table)


def leaderboard(
    registry: Registry, style_control: bool = False, with_replies: bool = True
) -> Standings:
    fit = fit_ratings(registry, style_control)
    return fit.standings(registry.records.cards(fit.rows, with_replies))


def fit_ratings(registry: Registry, style_control: bool = False) -> FittedRatings:
    version = registry.votes.version()  # Read first, so that it claims no vote that the fit lacks.
    if not style_control:
        tallies = sums.current(registry)
        return FittedRatings(version, tallies, ranked(tallies, sums.warm_fitter(registry)))
    influence = Influence.of(AllVotes.of(registry).counted())
    plain = sums.warm_fitter(registry)
    (tallies, _), style = sums.summed(influence, plain), fit_style(influence)
    styled = dict(zip(tallies.models, styled_votes(influence.votes).tolist(), strict=True))
    rows = {
        model: each.model_copy(update={"styled_battles": styled[model]})
        for model, each in ranked(tallies, style.of if style else plain).items()
    }
    return FittedRatings(version, tallies, rows, style_control=True)


def ranked(tallies: Tallies, fit: Fitter = rate) -> dict[str, Standing]:
    """Rank each group in turn."""
    groups = enumerate(tallies.groups, 1)
    return {e.submission_id: e for n, group in groups for e in _ranked(group, fit(group), n)}


def _ranked(group: Tallies, fit: RatingFit, number: int) -> Iterator[Standing]:
    totals = group.totals
    margins = Z_95 * np.sqrt(fit.variances * totals["inflation"])
    low, rating, high = (elo(fit.strengths + side * margins).round(2) for side in (-1, 0, 1))
    columns = {
        "rating": rating,
        "rating_low": low,
        "rating_high": high,
        "num_battles": group.votes,
        "effective_battles": group.effective_battles.round(2),
        "unnamed_battles": totals["imported"] + totals["earlier"],
        "win_ratio": (totals["wins"] + totals["ties"] / 2) / group.votes,
        **{name: totals[name] for name in ("voters", "wins", "losses", "ties")},
    }
    order = np.argsort(-rating, kind="stable")
    for n, *figures in zip(
        order.tolist(), *(c[order].tolist() for c in columns.values()), strict=True
    ):
        model, fields = group.models[n], dict(zip(columns, figures, strict=True))
        yield Standing(
            submission_id=model, model_name=model, group=number, **fields, **_UNDESCRIBED
        )


def _described(standing: Standing, card: ModelSummary | None) -> Standing:
    return Standing.model_validate(vars(standing) | card._asdict()) if card else standing
