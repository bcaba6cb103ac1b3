"""The verbs for ratings and retirement. They import late, since scipy is slow."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.errors import RefusedError
from audition.channels.promotion import reasons_to_keep, review_channels
from audition.inputs.block_values import block_settings
from audition.operations.context import Context
from audition.operations.hub_deadline import HubDeadline
from audition.operations.waiting import Waiter
from audition.prefect_api import PrefectApi
from audition.records.arena import Decision, Standing
from audition.registry.decisions import Decisions
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation


def leaderboard(
    context: Context, style_control: bool = False, with_replies: bool = True
) -> list[Standing]:
    """List every rated or deployed model, best first."""
    from audition.arena.leaderboard import leaderboard

    if not context.has_registry():
        return []
    return leaderboard(context.registry, style_control, with_replies)


def preview_auto_deactivate(context: Context) -> Decision:
    """Say what `auto-deactivate` would do now and why, and when it is due. Nothing is changed."""
    return _dry_run(context, None)


def auto_deactivate(
    context: Context, dry_run: bool, changes: Mapping[str, Any] | None = None
) -> Decision:
    """Run the retirement flow, and return what it did.

    A dry run decides here, with no run, and by the policy as it would be after `changes`.
    """
    if dry_run:
        return _dry_run(context, changes)
    if changes:
        raise RefusedError(
            "usage",
            "--set only tries a policy out, so it needs --dry-run.",
            "Add --dry-run, or save the change with `audition config set retirement.FIELD=VALUE`.",
        )
    api = context.stack.start()
    # Deciding here first gives what is spared, which a run does not store, and refuses a bad block.
    expected = _decide(context, api)
    run_id = api.start_run("auto-deactivate", "on request", {})
    fix = "Read the run's log in the Prefect UI, then run it again; it resumes."
    Waiter(context).until_run_ends(run_id).require_completed("The auto-deactivate run", fix)
    actions = Decisions(context.registry.database).of_run(run_id)
    champions = {each.name: each.lineup.champion for each in context.registry.channels.all()}
    made = [p for p in expected.promotions if champions.get(p.channel) == p.evidence.challenger]
    return expected.model_copy(update={"actions": actions, "staying": [], "promotions": made})


def _dry_run(context: Context, changes: Mapping[str, Any] | None) -> Decision:
    from audition.operations.retirement_preview import next_run

    context.stack.refuse_the_wrong_registry()
    if context.has_registry():
        with context.stack.reading_blocks() as api:
            decision = _decide(context, api, changes)
    else:
        _policy({}, changes)  # A mistake is refused in a new home too.
        decision = Decision(actions=[])
    _, schedule = next_run(context)
    return decision.model_copy(update={"dry_run": True, "schedule": schedule})


def _decide(
    context: Context, api: PrefectApi | None, changes: Mapping[str, Any] | None = None
) -> Decision:
    from audition.arena.only_copy import only_copy
    from audition.arena.retirement import review
    from audition.operations.saved_blocks import SavedBlocks

    blocks, registry = SavedBlocks(context.home, api), context.registry
    policy = _policy(blocks.values(RETIREMENT_BLOCK), changes)
    admits = blocks.settings(Evaluation, EVALUATION_BLOCK).admits
    deadline = HubDeadline()
    ask = deadline.ask if context.actor.is_remote else None
    is_only_copy = partial(only_copy, registry, blocks.hub_access, ask=ask)
    decision = review(registry, policy, is_only_copy, admits)
    closest = review_channels(registry, policy, admits, dry_run=True)
    proven = [each for each in closest if each.evidence.is_proven]
    notes = deadline.notes() + reasons_to_keep(registry.channels.all(), closest, policy)
    return decision.model_copy(update={"promotions": proven, "notes": decision.notes + notes})


def _policy(saved: Mapping[str, Any], changes: Mapping[str, Any] | None) -> Retirement:
    if changes:
        from audition.setup.changes import plan_changes

        named = {f"retirement.{k.removeprefix('retirement.')}": v for k, v in changes.items()}
        (planned,) = plan_changes({RETIREMENT_BLOCK: saved}, named)
        saved = planned.after or {}
    return block_settings(Retirement, RETIREMENT_BLOCK, saved)
