"""Says why a model stays, where no rule of retirement applies to it."""

import math
from datetime import datetime, timedelta

import humanize

from audition.arena.policy import Retirement
from audition.records import Status
from audition.records.arena import Assessment
from audition.registry.decisions import Contender


def why_it_stays(
    model: Contender, votes: Assessment | None, policy: Retirement, at: datetime
) -> str:
    if model.status == Status.DEPLOYED:
        reason = _of_deployed(model, votes, policy)
    elif model.status == Status.FAILED or model.stopped_by == "schedule":
        left = humanize.naturaldelta(model.since + timedelta(hours=policy.grace_hours) - at)
        reason = f"{model.status}, with {left} left of the grace period"
    else:
        reason = "inactive, and the schedule tears down only what it has retired itself"
    return "; ".join([reason, *(why for why, holds in protections(model, policy).items() if holds)])


def protections(model: Contender, policy: Retirement) -> dict[str, bool]:
    """Return what can keep a model from every rule, and whether each holds."""
    return {
        "it is pinned": model.submission_id in policy.pinned,
        f"it answers for the channel {model.channel}": model.channel is not None,
    }


def _of_deployed(model: Contender, votes: Assessment | None, policy: Retirement) -> str:
    if not votes or votes.battles < policy.min_battles:
        counted = math.floor(votes.battles) if votes else 0
        reason = f"{counted:,} of {policy.min_battles:,} battles"
        if votes and round(votes.battles) < votes.num_battles:
            reason += f", which is what its {votes.num_battles:,} votes count for"
        if not model.meets_voters:
            reason += "; it meets no voters until it has passed every floor"
        return reason
    record = f"rated {votes.rating:.0f} after {votes.num_battles:,} battles"
    if votes.rating >= votes.bar:
        return f"{record}, not below the bar of {votes.bar:.0f}"
    odds = f"p = {votes.p_value:.2g}, and error_rate is {policy.error_rate:g}"
    return f"{record}, not proven below the bar of {votes.bar:.0f} ({odds})"
