"""Promotes a challenger that the votes prove better than a channel's champion.

The test is retirement's, on the gap between the two. A champion's nth challenger gets 1/(2n(n+1))
of the error rate. Those parts add up to less than a half, so the rate holds over all of them
together, with room to spare for the estimates being only nearly normal.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from audition.arena.policy import Retirement
from audition.base.errors import RefusedError
from audition.channels.lineups import with_champion
from audition.records import Score, Status
from audition.records.channels import Lead, Promotion
from audition.registry import Registry
from audition.registry.channels import NewLineup, StoredChannel

if TYPE_CHECKING:
    from audition.arena.ratings import Fitter
    from audition.arena.tallies import Tallies

Admits = Callable[[Mapping[str, Score]], bool]


def best_lead(
    tallies: "Tallies",
    champion: str,
    challengers: Sequence[str],
    eligible: Collection[str],
    policy: Retirement,
    fitter: "Fitter | None" = None,
) -> Lead | None:
    """Return the greatest proven lead, or else the greatest. None if nobody can be judged yet.

    `challengers` holds all that this champion has had, in an order that no vote has decided.
    """
    import numpy as np  # An idle run need not load these.

    from audition.arena.ratings import POINTS_PER_LOGIT
    from audition.arena.sequential import fitted, p_values

    group = next((each for each in tallies.groups if champion in each.models), None)
    if group is None:
        return None
    fit, ratings = fitted(group, fitter)
    battles, voters = group.effective_battles, group.totals["voters"] + group.totals["imported"]
    is_judged = (battles >= policy.min_battles) & (voters >= policy.min_voters)
    places = {model: place for place, model in enumerate(group.models) if is_judged[place]}
    if champion not in places:
        return None
    own = places[champion]
    with_own = fit.covariance_times(np.eye(len(group.models), 1, -own))[:, 0]
    variances = fit.variances + fit.variances[own] - 2 * with_own
    leads = []
    for number, model in enumerate(challengers, 1):
        if model in eligible and model in places:
            place = places[model]
            gap = POINTS_PER_LOGIT * (fit.strengths[place] - fit.strengths[own])
            error = POINTS_PER_LOGIT * np.sqrt(variances[place])
            leads.append(
                Lead(
                    champion=champion,
                    challenger=model,
                    points=ratings[place] - ratings[own],
                    standard_error=error,
                    battles=round(battles[place], 2),
                    p_value=float(p_values(gap.clip(min=0), error)),
                    limit=policy.error_rate / (2 * number * (number + 1)),
                )
            )
    return max(leads, key=lambda each: (each.is_proven, each.points), default=None)


def review_channels(
    registry: Registry, policy: Retirement, admits: Admits, *, dry_run: bool
) -> list[Promotion]:
    """Return the best challenger, proven or not, of each channel that has `auto_promote`."""
    channels = [each for each in registry.channels.all() if each.lineup.auto_promote]
    if not (channels and registry.votes.exist()):
        return []
    from audition.arena.assessing import judged_votes

    deployed = registry.records.find(status=Status.DEPLOYED)
    admitted = [each.submission_id for each in deployed if admits(each.scores)]
    (tallies, fitter), found = judged_votes(registry, policy), []
    for channel in channels:
        champion = channel.lineup.champion
        eligible = [each for each in admitted if each != champion and each not in channel.barred]
        known = channel.challengers.get(champion, ())
        if not dry_run and not set(eligible).issubset(known):
            registry.channels.add_challengers(channel.name, champion, eligible)
            known = registry.channels.get(channel.name).challengers[champion]
        line = list(dict.fromkeys([*known, *eligible]))
        if lead := best_lead(tallies, champion, line, set(eligible), policy, fitter):
            found.append(Promotion(channel=channel.name, evidence=lead))
    return found


def reasons_to_keep(
    channels: Sequence[StoredChannel], closest: Sequence[Promotion], policy: Retirement
) -> list[str]:
    """Say of each channel with `auto_promote` and no proven challenger why its champion stays."""
    unjudged = (
        f"it and a challenger each need {policy.min_battles:,} battles and {policy.min_voters:,} "
        "voters to be compared"
    )
    reasons = {each.name: unjudged for each in channels if each.lineup.auto_promote}
    for each in closest:
        if each.evidence.is_proven:
            reasons.pop(each.channel, None)
        else:
            reasons[each.channel] = each.evidence.in_words()
    return [f"{name} keeps its champion: {reason}." for name, reason in reasons.items()]


def promote(registry: Registry, promotion: Promotion, actor: str) -> bool:
    """Make the challenger the champion, and that the fallback. False if things have changed."""
    lead = promotion.evidence
    try:
        channel = registry.channels.get(promotion.channel)
        lineup = channel.lineup
        is_as_seen = lineup.auto_promote and lineup.champion == lead.champion
        if not is_as_seen or lead.challenger in channel.barred:
            return False
        promoted = with_champion(lineup, lead.challenger, fallback=lead.champion)
        change = NewLineup(promoted, "promoted", lead.in_words(), lead)
        return registry.channels.change(channel.name, change, actor=actor, seen=channel)
    except RefusedError:  # The channel has been deleted, or the challenger stopped.
        return False
