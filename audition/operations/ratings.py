"""The verbs that look closer at the ratings. They import late, since scipy is slow.

Each makes a fit. The gateway's routes use its cached one instead, in `web/standings.py`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from audition.arena.head_to_head import asked_for, chosen, pairs
from audition.operations.context import Context
from audition.records.ratings import HeadToHead, RatingPoint

if TYPE_CHECKING:
    from audition.arena.leaderboard import FittedRatings


def head_to_head(context: Context, ids: Sequence[str] = ()) -> list[HeadToHead]:
    """Get the results of each ordered pair of up to 16 models, or of the top 8."""
    from audition.arena.leaderboard import fit_ratings

    ids = asked_for(ids)
    if not context.has_registry():
        chosen({}, ids)  # An id is refused in a new home too.
        return []
    fit = fit_ratings(context.registry)
    standings = fit.standings(context.registry.records.cards(fit.rows, with_replies=False))
    return pairs(fit, chosen({each.submission_id: each for each in standings}, ids))


def rating_history(context: Context, submission_id: str) -> list[RatingPoint]:
    """Get a model's rating at up to 30 moments, oldest first."""
    from audition.arena.leaderboard import fit_ratings

    model = context.record(submission_id).submission_id
    return history_in(fit_ratings(context.registry), context, model)


def history_in(fit: "FittedRatings", context: Context, model: str) -> list[RatingPoint]:
    from audition.arena.history import history

    return history(context.registry, fit, model)
