"""Assesses the deployed models on the votes, and the view of them, that the policy goes by."""

from collections.abc import Collection

from audition.arena import sums
from audition.arena.counted_votes import AllVotes
from audition.arena.influence import Influence
from audition.arena.policy import Retirement
from audition.arena.ratings import Fitter
from audition.arena.sequential import assess
from audition.arena.style_control import fit_style
from audition.arena.tallies import Tallies
from audition.records.arena import Assessment
from audition.registry import Registry
from audition.registry.voters import Nameless


def assess_models(
    registry: Registry, models: Collection[str], policy: Retirement
) -> dict[str, Assessment]:
    tallies, fitter = judged_votes(registry, policy)
    return assess(tallies, models, policy.bar_percentile, fitter)


def judged_votes(registry: Registry, policy: Retirement) -> tuple[Tallies, Fitter | None]:
    # Under any policy, this renews the estimates that pairing goes by.
    tallies, style = sums.current(registry, exact=True), None
    if policy.style_control or not policy.trust_unnamed_votes:
        votes = AllVotes.of(registry).counted()
        influence = Influence.of(votes if policy.trust_unnamed_votes else votes.without(Nameless))
        tallies, _ = sums.summed(influence, sums.warm_fitter(registry))
        style = fit_style(influence) if policy.style_control else None
    return tallies, style.of if style else None
