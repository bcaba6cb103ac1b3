"""Decides which models to retire, and which to tear down."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal, assert_never, get_args

from audition.arena.policy import Retirement
from audition.arena.staying import protections, why_it_stays
from audition.records import Score, Status
from audition.records.arena import Action, Assessment, Decision, Evidence, Rule, Staying
from audition.registry import Registry
from audition.registry.decisions import Contender, Decisions
from audition.registry.tables import now

OnlyCopy = Callable[[str], str | None]
"""Says why a submission's weights could not be made again, or returns None if they could."""

_RetiringRule = Literal["below_bar", "quota", "capacity"]


def review(
    registry: Registry,
    policy: Retirement,
    only_copy: OnlyCopy,
    admits: Callable[[Mapping[str, Score]], bool] = lambda scores: True,
) -> Decision:
    """Apply the policy to the registry as it stands, and change nothing.

    `admits` says whether a model with these scores meets voters.
    """
    serving = registry.records.find(status=Status.DEPLOYED)
    barred = {record.submission_id for record in serving if not admits(record.scores)}
    contenders = [
        replace(each, meets_voters=each.submission_id not in barred)
        for each in Decisions(registry.database).contenders()
    ]
    deployed = [each.submission_id for each in contenders if each.status == Status.DEPLOYED]
    assessments: dict[str, Assessment] = {}
    if deployed and registry.votes.exist():  # An idle run need not load scipy.
        from audition.arena.assessing import assess_models

        assessments = assess_models(registry, deployed, policy)
    return decide(contenders, assessments, policy, now(), only_copy)


def decide(
    contenders: Sequence[Contender],
    assessments: Mapping[str, Assessment],
    policy: Retirement,
    at: datetime,
    only_copy: OnlyCopy,
) -> Decision:
    deployed = [each for each in contenders if each.status == Status.DEPLOYED]
    idle = [c for c in contenders if c.status == Status.FAILED or c.stopped_by == "schedule"]
    verdicts = _retirements(deployed, assessments, policy) + _teardowns(idle, policy, at, only_copy)
    unknown = set(policy.pinned).difference(each.submission_id for each in contenders)
    judged = {each.target for each in verdicts}
    reasons = {
        each.submission_id: why_it_stays(each, assessments.get(each.submission_id), policy, at)
        for each in contenders
        if each.submission_id not in judged
    }
    return Decision(
        actions=[each for each in verdicts if each.action != "keep"],
        spared=[each for each in verdicts if each.action == "keep"],
        staying=[Staying(target=name, reason=reason) for name, reason in reasons.items()],
        notes=[
            f"{name!r:.80} is pinned, but is not the id of a deployed, inactive or failed model."
            for name in sorted(unknown)
        ]
        + _unjudged(deployed, assessments, policy),
    )


def _unjudged(
    deployed: Sequence[Contender], assessments: Mapping[str, Assessment], policy: Retirement
) -> list[str]:
    """Explain each model that seems to have had enough battles, but is not judged."""
    notes = []
    for name in (each.submission_id for each in deployed):
        votes = assessments.get(name)
        if not votes and not policy.trust_unnamed_votes:
            notes.append(f"{name} has no vote that names a voter, and trust_unnamed_votes is off.")
        elif votes and votes.battles < policy.min_battles <= votes.num_battles:
            notes.append(
                f"{name} is not judged yet: a few voters cast most of its {votes.num_battles:,} "
                f"votes, which count for {votes.battles:.0f}. min_battles is {policy.min_battles}."
            )
    return notes


def _retirements(
    deployed: Sequence[Contender], assessments: Mapping[str, Assessment], policy: Retirement
) -> list[Action]:
    """Judge the proven losers, then those over the quota, then the rest, each lowest first."""
    judged = [
        (model, votes, _rule(votes, policy))
        for model in deployed
        if (votes := assessments.get(model.submission_id)) and votes.battles >= policy.min_battles
    ]
    order = get_args(_RetiringRule)
    judged.sort(key=lambda each: (order.index(each[2]), each[1].rating - each[1].bar))
    verdicts, retired, battling = [], 0, sum(model.meets_voters for model in deployed)
    for model, votes, rule in judged:
        active = len(deployed) - retired
        if rule == "capacity" and active <= (policy.capacity or active):
            break
        limit, reason = _reason(rule, votes, policy, active)
        exemptions = {
            **protections(model, policy),
            f"it has had fewer voters than min_voters, which is {policy.min_voters}": (
                votes.voters < policy.min_voters
            ),
            "it was redeployed, and has reprieve_battles left": model.retired_after is not None
            and votes.battles < model.retired_after + policy.reprieve_battles,
            f"min_active is {policy.min_active}": (battling if model.meets_voters else active)
            <= policy.min_active,
            f"max_retirements is {policy.max_retirements}": retired >= policy.max_retirements,
        }
        evidence = _evidence(model, rule, limit, votes)
        verdicts.append(_verdict("deactivate", model, reason, evidence, exemptions))
        if verdicts[-1].action != "keep":
            retired, battling = retired + 1, battling - model.meets_voters
    return verdicts


def _rule(votes: Assessment, policy: Retirement) -> _RetiringRule:
    """Return the first rule that could apply. Capacity could apply to any model."""
    if votes.p_value <= policy.error_rate:
        return "below_bar"
    if policy.battle_quota and votes.battles > policy.battle_quota:
        return "quota"
    return "capacity"


def _reason(
    rule: _RetiringRule, votes: Assessment, policy: Retirement, active: int
) -> tuple[float, str]:
    """Return the rule's setting, and the reason to retire the model in words."""
    record = f"rated {votes.rating:.0f} after {votes.num_battles:,} battles"
    match rule:
        case "below_bar":
            odds = f"p = {votes.p_value:.2g}" if votes.p_value > 1e-9 else "p < 1e-09"
            return policy.error_rate, f"{record}, proven below the bar of {votes.bar:.0f} ({odds})"
        case "quota":
            return policy.battle_quota or 0, f"{record}, over the quota of {policy.battle_quota:,}"
        case "capacity":
            crowd = f"{active} models are deployed, over the capacity of {policy.capacity}"
            return policy.capacity or 0, f"{record}, and {crowd}"
        case _:
            assert_never(rule)


def _teardowns(
    idle: Sequence[Contender], policy: Retirement, at: datetime, only_copy: OnlyCopy
) -> list[Action]:
    """Judge the models that are past the grace period, the longest idle first."""
    overdue = [each for each in idle if at - each.since > timedelta(hours=policy.grace_hours)]
    verdicts, removed = [], 0
    for model in sorted(overdue, key=lambda each: each.since):
        reason = f"{model.status} for more than the grace period of {policy.grace_hours:g} hours"
        exemptions = {
            **protections(model, policy),
            f"max_teardowns is {policy.max_teardowns}": removed >= policy.max_teardowns,
        }
        # This asks the Hub, so it is done only where nothing else keeps the model.
        sole_copy = None if any(exemptions.values()) else only_copy(model.submission_id)
        if sole_copy:
            exemptions[sole_copy] = True
        evidence = _evidence(model, "grace_period", policy.grace_hours, None)
        verdicts.append(_verdict("teardown", model, reason, evidence, exemptions))
        removed += verdicts[-1].action != "keep"
    return verdicts


def _evidence(model: Contender, rule: Rule, limit: float, votes: Assessment | None) -> Evidence:
    return Evidence(
        rule=rule,
        limit=limit,
        status=model.status,
        status_since=model.since,
        epoch=model.epoch,
        votes=votes,
    )


def _verdict(
    action: Literal["deactivate", "teardown"],
    model: Contender,
    reason: str,
    evidence: Evidence,
    exemptions: Mapping[str, bool],
) -> Action:
    exemption = next((words for words, holds in exemptions.items() if holds), None)
    return Action(
        action="keep" if exemption else action,
        target=model.submission_id,
        reason=f"{reason}, but {exemption}" if exemption else reason,
        evidence=evidence,
    )
