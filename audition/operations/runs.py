"""The operations that a waiting client uses to follow a flow run."""

from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator

from audition.operations.context import Context
from audition.prefect_api import DELETED, RunState
from audition.reconciling.endings import settle_run
from audition.records import Record

# It becomes a part of a path on the Prefect server, so a caller's must be a UUID.
RunId = Annotated[str, AfterValidator(lambda text: str(UUID(text)))]


def run_state(context: Context, submission_id: str, run_id: RunId) -> RunState:
    """Get the state of one of a submission's flow runs. Any other run reads as deleted."""
    record = context.record(submission_id)
    state = any_run_state(context, run_id)
    return state if _names_run(record, run_id) or state.run_name == submission_id else DELETED


def any_run_state(context: Context, run_id: str) -> RunState:
    return context.running_api().run_state(run_id)


def settle(context: Context, submission_id: str, run_id: RunId) -> RunState:
    """Record the failure of a run that has ended and left its deploy or follow-up unfinished.

    A run that is still at work, or is not this submission's, changes nothing.
    """
    record = context.record(submission_id)
    state = run_state(context, submission_id, run_id)
    if state.is_final and _names_run(record, run_id):
        settle_run(context.registry, run_id, state.type, state.message, actor="a waiting client")
    return state


def _names_run(record: Record, run_id: str) -> bool:
    """Whether the record names this run as its deploy, or as one of its follow-ups."""
    return run_id in (record.flow_run_id, *(run.flow_run_id for run in record.follow_ups.values()))
