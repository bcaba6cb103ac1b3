"""The leaderboard as the gateway keeps it: ready for any caller, with no work for each request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from audition.records.arena import Standing, Standings
from audition.registry import Registry
from audition.web.disclosure import public

if TYPE_CHECKING:
    from audition.arena.leaderboard import FittedRatings


@dataclass(frozen=True)
class Board:
    """One leaderboard, row for row as an admin, each row's developer and anyone else sees it."""

    fit: "FittedRatings"
    whole: Standings
    """It lacks only the scores' lowest replies, which are most of the bytes and no page shows."""
    for_owner: Standings
    for_others: Standings
    developers: Mapping[str, str]

    def with_replies(self, registry: Registry) -> Standings:
        return self.fit.standings(registry.records.cards(self.fit.rows))

    def seen_by(self, developer: str | None) -> list[Standing]:
        """Return the rows for this developer, or for a key that has no submissions."""
        if developer is None:
            return self.for_others
        rows = zip(self.for_owner, self.for_others, strict=True)
        return [a if self.developers.get(a.submission_id) == developer else b for a, b in rows]


def read_board(registry: Registry, style_control: bool, last: Board | None) -> Board:
    """Read the models' names, statuses and scores again, and refit only if the votes changed."""
    from audition.arena.leaderboard import fit_ratings  # scipy is slow to import.

    is_current = last is not None and last.fit.version == registry.votes.version()
    fit = last.fit if last and is_current else fit_ratings(registry, style_control)
    cards = registry.records.cards(fit.rows, with_replies=False)
    whole = fit.standings(cards)
    aliases = {model: card.alias for model, card in cards.items() if card.alias}
    developers = {model: card.developer for model, card in cards.items()}
    return Board(fit, whole, public(whole, {}, cards), public(whole, aliases, ()), developers)
