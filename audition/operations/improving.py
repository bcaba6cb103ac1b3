"""The verbs that start and follow a run of `improve`. They are an admin's."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from audition.base.errors import RefusedError
from audition.operations.channels import stored_channel
from audition.operations.context import Context
from audition.operations.runs import RunId
from audition.reconciling.endings import run_failure
from audition.records.finetune import PROGRESS_LOGGER
from audition.records.rewards import IMPROVEMENT_ARTIFACT, Improvement

FLOW = "improve"


def start_improve(
    context: Context,
    name: str,
    training: Annotated[
        Mapping[str, Any] | None,
        Field(description='Fields of a finetune file, as in {"optimizer.batch_size": 8}.'),
    ] = None,
    follow_ups: Annotated[bool, Field(description="Score and profile the challenger.")] = True,
) -> Improvement:
    """Start a run that trains a reward model on a channel's feedback, and deploys a challenger."""
    from audition.channels.training import checked_training

    stored_channel(context, name)
    parameters = {
        "channel": name,
        "training": checked_training(training or {}, hub_only=context.actor.is_remote),
        "follow_ups": follow_ups,
        "actor": context.actor.name,
    }
    run_id = context.stack.start().start_run(FLOW, name, parameters)
    return Improvement(channel=name, flow_run_id=run_id)


def improvement(context: Context, name: str, run_id: RunId) -> Improvement:
    """Get the progress of a run of `improve`, and once `is_over`, its result."""
    api = context.running_api()
    state, found = api.run_state(run_id), Improvement(channel=name, flow_run_id=run_id)
    if state.run_name not in (name, None):
        raise RefusedError(
            "wrong_status",
            f"The run {run_id} is not improving the channel {name!r:.80}.",
            "Give the `flow_run_id` that starting it answered with.",
        )
    if state.is_final:
        document = api.document(run_id, IMPROVEMENT_ARTIFACT)
        failure = run_failure(state.type, state.message, f"run `audition improve {name}`")
        ended = found.model_copy(update={"error": failure})
        found = Improvement.model_validate_json(document) if document else ended
    entries = api.log_entries(run_id, 0)
    lines = [each["message"] for each in entries if each["name"].endswith(f".{PROGRESS_LOGGER}")]
    return found.model_copy(update={"is_over": state.is_final, "progress": lines})


def cancel_improve(context: Context, name: str) -> list[Improvement]:
    """Tell a channel's runs of `improve` to stop, with their fine-tunes. Returns those runs."""
    stored_channel(context, name)
    api = context.stack.start()
    # A schedule's coming runs have no name yet, and are left alone.
    under_way = [run for run in api.recent_runs(FLOW, name) if not api.run_state(run).is_final]
    for run_id in under_way:
        api.cancel_run(run_id)
    return [Improvement(channel=name, flow_run_id=run_id) for run_id in under_way]
