"""Shows what a change of the retirement policy would newly remove, and when."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, partial

import humanize

from audition.arena.policy import RETIREMENT_BLOCK, Retirement
from audition.base.errors import PermanentError
from audition.operations.context import Context
from audition.operations.saved_blocks import SavedBlocks
from audition.prefect_api import is_on_schedule
from audition.records.arena import Decision
from audition.records.settings import RetirementPreview
from audition.registry.tables import now
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation


def preview_retirement(
    context: Context, before: SavedBlocks, after: SavedBlocks
) -> RetirementPreview:
    from audition.arena.only_copy import only_copy
    from audition.arena.retirement import review

    due, schedule = next_run(context)
    if not context.has_registry():
        return RetirementPreview(actions=[], due=due, schedule=schedule)
    registry = context.registry
    is_only_copy = cache(partial(only_copy, registry, after.hub_access))  # It asks the Hub.

    def outcome(blocks: SavedBlocks) -> tuple[Decision, int]:
        policy = blocks.settings(Retirement, RETIREMENT_BLOCK)
        admits = blocks.settings(Evaluation, EVALUATION_BLOCK).admits
        expired = registry.battles.count_before(now() - timedelta(hours=policy.retention_hours))
        return review(registry, policy, is_only_copy, admits), expired

    old, expired_before = Decision(actions=[]), 0
    with suppress(PermanentError):  # Under a spoilt policy, no run removes anything.
        old, expired_before = outcome(before)
    new, expired = outcome(after)
    doomed = {action.target for action in old.actions}
    return RetirementPreview(
        actions=[action for action in new.actions if action.target not in doomed],
        already_due=[action for action in new.actions if action.target in doomed],
        expired_battles=max(0, expired - expired_before),
        notes=[note for note in new.notes if note not in old.notes],
        due=due,
        schedule=schedule,
    )


def next_run(context: Context) -> tuple[datetime | None, str]:
    """Return when `auto-deactivate` is next due, and a sentence that says so or why it is not."""
    api = context.stack.api()
    deployment = api.deployment("auto-deactivate") if api else None
    if not (api and deployment) or context.stack.has_lost_its_runner():
        return None, "No run is due until the stack is up."
    if not is_on_schedule(deployment):
        return None, "No run is due: the schedule is paused."
    wanted = {
        "deployment_id": {"any_": [deployment["id"]]},
        "state": {"type": {"any_": ["SCHEDULED"]}},
    }
    query = {"flow_runs": wanted, "sort": "EXPECTED_START_TIME_ASC", "limit": 1}
    runs = api.call("POST", "/flow_runs/filter", query)
    if not runs:
        return None, "The schedule is on, and Prefect has yet to say when the next run is due."
    due = datetime.fromisoformat(runs[0]["expected_start_time"])
    wait = f"in {humanize.naturaldelta(due - now())}" if due > now() else "now"
    return due, f"The run is due {wait}, at {due:%Y-%m-%d %H:%M} UTC."
