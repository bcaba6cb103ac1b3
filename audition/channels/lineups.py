"""Makes a channel's next lineup: from the operator's words, a challenger, or its history."""

import math
from collections.abc import Callable, Mapping, Sequence

from audition.base.errors import RefusedError
from audition.records.channels import ChannelChange, Lineup, Member

MAX_MEMBERS = 16
MAX_WEIGHT = 1_000_000


def checked_members(weights: Mapping[str, float], fallback: str | None) -> list[Member]:
    if not 1 <= len(weights) <= MAX_MEMBERS:
        raise RefusedError(
            "invalid_field",
            f"A channel has from 1 to {MAX_MEMBERS} members, and this has {len(weights):,}.",
            "Name that many deployed submissions.",
        )
    for name, weight in weights.items():
        if type(weight) not in (int, float) or not 0 < weight <= MAX_WEIGHT:
            raise RefusedError(
                "invalid_field",
                f"The weight of {name!r:.80} is {weight!r:.40}.",
                f"Give a number above 0, up to {MAX_WEIGHT:,}. A model that is only to stand by "
                "is the fallback.",
            )
    if fallback in weights:
        raise RefusedError(
            "invalid_field",
            f"{fallback!r:.80} is both a member and the fallback.",
            "Leave one out. Members stand in for each other as it is.",
        )
    return [Member(submission_id=name, weight=weight) for name, weight in weights.items()]


def with_champion(lineup: Lineup, successor: str, fallback: str | None) -> Lineup:
    """Put a model in the champion's place. If it is a member, it has both weights."""
    gone = (lineup.champion, successor)
    weight = math.fsum(each.weight for each in lineup.members if each.submission_id in gone)
    members = [Member(submission_id=successor, weight=weight)]
    members += [each for each in lineup.members if each.submission_id not in gone]
    return lineup.model_copy(update={"members": members, "fallback": fallback})


def before_last_change(
    history: Sequence[ChannelChange], is_usable: Callable[[str], bool]
) -> Lineup | None:
    """Return the lineup that the current one replaced, without a fallback that is of no use now.

    Whether chats are kept is the operator's own decision, which no rollback changes.
    """
    *earlier, current = (each.lineup for each in history if each.lineup)
    for lineup in reversed(earlier):
        fallback = lineup.fallback if lineup.fallback and is_usable(lineup.fallback) else None
        kept = lineup.model_copy(update={"keep_chats": current.keep_chats, "fallback": fallback})
        if kept != current:
            return kept
    return None
