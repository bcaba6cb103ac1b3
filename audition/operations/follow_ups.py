"""The verbs that measure a deployed model."""

from typing import Annotated, Any

from pydantic import Field

from audition.base.errors import RefusedError
from audition.inputs.fields import Text
from audition.operations.context import Context, forbidden
from audition.records import FollowUpName, Record
from audition.records.runs import StartedFollowUp
from audition.scoring.settings import EVALUATION_BLOCK, Evaluation


def evaluate(
    context: Context,
    submission_id: str,
    samples: Annotated[
        int | None, Field(lt=2**31, description="Replies for each score. Admins only.")
    ] = None,
    topics: Annotated[list[Text] | None, Field(max_length=64, description="Left out: all.")] = None,
    fresh: Annotated[bool, Field(description="Drop the saved replies first. Admins only.")] = False,
) -> StartedFollowUp:
    """Start scoring a model, carrying on from the saved replies."""
    record = context.record(submission_id)
    if not context.actor.is_admin and (fresh or samples is not None):
        raise forbidden(
            "Only an admin may set `samples` or `fresh`, by which a score could be drawn again "
            "until it passes a floor.",
            "Leave them out.",
        )
    if samples is not None and samples < 1:
        raise RefusedError("invalid_field", f"`samples` is {samples}.", "Ask for 1 or more.")
    record.require_endpoint()
    context.stack.start().settings(Evaluation, EVALUATION_BLOCK).check_names(topics or None)
    return _start(context, record, "evaluate", samples=samples, topics=topics or None, fresh=fresh)


def profile(context: Context, submission_id: str) -> StartedFollowUp:
    """Start measuring the load that a model holds."""
    record = context.record(submission_id)
    record.require_endpoint()
    return _start(context, record, "profile")


def _start(
    context: Context, record: Record, flow: FollowUpName, **parameters: Any
) -> StartedFollowUp:
    """Start the run. A developer joins one that is under way, and queues no more behind it."""
    submission_id, latest = record.submission_id, record.follow_ups.get(flow)
    if latest and not latest.has_ended and not context.actor.is_admin:
        run_id = latest.flow_run_id
    else:
        parameters["submission_id"] = submission_id
        run_id = context.stack.start().start_run(flow, submission_id, parameters)
        context.registry.follow_ups.queue(submission_id, flow, run_id)
    return StartedFollowUp(**context.record(submission_id), started_run_id=run_id)
