"""The verbs that stop a submission, or one of its runs."""

from typing import Annotated, Any

from pydantic import Field

from audition.base.errors import RefusedError
from audition.base.polling import wait_until
from audition.inputs.fields import Text
from audition.operations.context import Context
from audition.reconciling import endings
from audition.records import Cancellable, Record, Status
from audition.records.runs import Started
from audition.registry import Ticket
from audition.registry.submissions import refuse_unless_allowed

_RUN_SECONDS = 20

_Reason = Annotated[Text, Field(max_length=500, description="Why, for the status history.")]


def deactivate(context: Context, submission_id: str, reason: _Reason = "") -> Started:
    """Start a run that stops serving the model, and keeps its artifacts."""
    status = context.record(submission_id).status
    if status != Status.INACTIVE:
        refuse_unless_allowed(submission_id, status, Status.INACTIVE)
    context.registry.channels.refuse_if_member(submission_id)
    by_owner = not context.actor.is_admin
    return _start(
        context, "deactivate", submission_id, reason=reason or "deactivated", by_owner=by_owner
    )


def refuse_if_overtaken(before: Record, now: Record) -> None:
    """Refuse a deactivation whose run has failed because another verb moved the model first."""
    if now.status != Status.INACTIVE:
        refuse_unless_allowed(now.submission_id, now.status, Status.INACTIVE)
    if now.status == Status.DEPLOYED and now.epoch != before.epoch:
        raise RefusedError(
            "wrong_status",
            f"{now.submission_id} was redeployed while it was being deactivated.",
            f"Run `audition deactivate {now.submission_id}` again.",
        )


def teardown(context: Context, submission_id: str, reason: _Reason = "") -> Started:
    """Start a run that removes the service and the artifacts that nobody else uses."""
    if context.record(submission_id).status == Status.TORNDOWN:
        return Started(submission_id=submission_id, flow_run_id=None)
    context.registry.channels.refuse_if_member(submission_id)
    return _start(context, "teardown", submission_id, reason=reason or "teardown")


def cancel(context: Context, submission_id: str, flow: Cancellable = "deploy") -> Started:
    """Tell a submission's deploy, or one of its follow-ups, to stop."""
    record = context.record(submission_id)
    if flow == "deploy":
        if record.status == Status.PENDING and not context.actor.is_admin:
            context.registry.channels.refuse_if_member(submission_id)
        run_id = _deploy_run(context, record)
    else:
        run = record.follow_ups.get(flow)
        run_id = run.flow_run_id if run and not run.has_ended else None
    if run_id:
        api = context.stack.start()
        api.cancel_run(run_id)
        if api.run_state(run_id).type == "CANCELLED":  # It had not started, and has no hook to run.
            endings.settle_run(context.registry, run_id, "CANCELLED", "", actor=context.actor.name)
    return Started(submission_id=submission_id, flow_run_id=run_id)


def _start(context: Context, flow: str, submission_id: str, **parameters: Any) -> Started:
    parameters |= {"submission_id": submission_id, "actor": context.actor.name}
    run_id = context.stack.start().start_run(flow, submission_id, parameters)
    return Started(submission_id=submission_id, flow_run_id=run_id)


def _deploy_run(context: Context, record: Record) -> str | None:
    """The run that is deploying it, if any.

    A submission is `pending` a moment before it has a run. If none comes, it is failed here.
    """

    def has_run_or_has_settled() -> bool:
        now = context.record(record.submission_id)
        return now.status != Status.PENDING or now.flow_run_id is not None

    if not wait_until(has_run_or_has_settled, every=0.2, seconds=_RUN_SECONDS):
        ticket = Ticket(record.submission_id, record.epoch)
        cancelled = endings.run_failure("CANCELLED")
        endings.settle(context.registry, ticket, cancelled, actor=context.actor.name)
    record = context.record(record.submission_id)
    return record.flow_run_id if record.status == Status.PENDING else None
