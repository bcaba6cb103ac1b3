"""Sets models against each other in pairs, from a fit that has been made already."""

from collections.abc import Mapping, Sequence
from itertools import islice, permutations
from typing import TYPE_CHECKING

from audition.base.errors import RefusedError
from audition.records.arena import Standing
from audition.records.ratings import HeadToHead

if TYPE_CHECKING:  # It imports scipy, which a gateway leaves until the first fit.
    from audition.arena.leaderboard import FittedRatings

MAX_MODELS = 16
DEFAULT_MODELS = 8


def asked_for(ids: Sequence[str]) -> list[str]:
    """Return each id once, or refuse too many."""
    distinct = list(dict.fromkeys(ids))
    if len(distinct) > MAX_MODELS:
        raise RefusedError(
            "invalid_field",
            f"`ids` names {len(distinct):,} models, and a head to head takes {MAX_MODELS}.",
            f"Name at most {MAX_MODELS}, or none for the top {DEFAULT_MODELS}.",
        )
    return distinct


def chosen(listed: Mapping[str, Standing], ids: Sequence[str]) -> dict[str, Standing]:
    """Pick from the leaderboard's rows, which are `listed` under the names that the caller sees."""
    for name in ids:
        if name not in listed:
            raise RefusedError(
                "submission_not_found",
                f"There is no model {name!r:.100} on the leaderboard.",
                "`audition leaderboard` shows the ids.",
            )
    largest_group = (name for name, each in listed.items() if each.group == 1)
    return {name: listed[name] for name in ids or islice(largest_group, DEFAULT_MODELS)}


def pairs(fit: "FittedRatings", models: Mapping[str, Standing]) -> list[HeadToHead]:
    """Return each ordered pair of these models, under the names that they are given."""
    found = []
    for (name_a, a), (name_b, b) in permutations(models.items(), 2):
        wins, losses, ties = fit.between(a.submission_id, b.submission_id)
        battles = wins + losses + ties
        found.append(
            HeadToHead(
                model_a=name_a,
                model_b=name_b,
                wins=round(wins, 2),
                losses=round(losses, 2),
                ties=round(ties, 2),
                win_ratio=(wins + ties / 2) / battles if battles else None,
                expected=_expected(a, b),
            )
        )
    return found


def _expected(a: Standing, b: Standing) -> float | None:
    if a.rating is None or b.rating is None or a.group != b.group:
        return None
    odds = float(10 ** -(abs(a.rating - b.rating) / 400))  # This way round, it cannot overflow.
    return (1 if a.rating >= b.rating else odds) / (1 + odds)
