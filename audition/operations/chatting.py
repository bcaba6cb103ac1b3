"""The verbs that ask deployed models for replies. A parked model is woken by them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from audition.base.errors import AuditionError, RefusedError, TransientError
from audition.inputs.fields import Text
from audition.operations.context import Context
from audition.prompting.chat import ChatRequest, ComparedReply, Reply
from audition.reconciling.parking import refuse_if_shut_out
from audition.records import Record

MAX_COMPARED = 64


class Comparison(ChatRequest):
    """A conversation, and the submissions that are each to continue it."""

    submission_ids: Annotated[list[Text], Field(description=f"From 1 to {MAX_COMPARED}.")]


def chat(context: Context, submission_id: str, request: ChatRequest, timeout: float) -> Reply:
    """Get a reply, with the candidates that it was ranked above."""
    from audition.runtime.caller import ServiceCaller

    record = context.record(submission_id)
    wake_if_parked(context, record)
    try:
        with ServiceCaller(record.require_endpoint(), submission_id) as service:
            return service.chat(request, timeout)
    except TransientError as error:
        if may_be_parked(error):
            wake_if_parked(context, context.record(submission_id))
        raise


def compare(context: Context, request: Comparison, timeout: float) -> list[ComparedReply]:
    """Get each model's reply to one conversation, in turn. One that fails has an `error`."""
    replies: list[ComparedReply] = []
    for name in compared_ids(context, request):
        with noting_failure(name, replies):
            reply = chat(context, name, request.chat_only(), timeout)
            replies.append(ComparedReply.of(name, reply))
    return replies


def compared_ids(context: Context, request: Comparison) -> list[str]:
    """Return the ids, each once. Refuses too many, and one that is unknown or another's."""
    ids = list(dict.fromkeys(request.submission_ids))
    if not 1 <= len(ids) <= MAX_COMPARED:
        raise RefusedError(
            "invalid_field",
            f"A comparison takes from 1 to {MAX_COMPARED} submissions, and this has {len(ids):,}.",
            "Name at least one, and compare more in several parts.",
        )
    return [context.record(name).submission_id for name in ids]


@contextmanager
def noting_failure(submission_id: str, replies: list[ComparedReply]) -> Iterator[None]:
    try:
        yield
    except AuditionError as error:
        replies.append(ComparedReply(submission_id=submission_id, error=error.failure))


def wake_if_parked(context: Context, record: Record) -> None:
    """Ask for a parked model's service, and raise `waking` until that is ready."""
    if not (record.service and record.is_asleep):
        return
    refuse_if_shut_out(context.registry, record)
    context.registry.services.want(record.service.id)
    context.stack.start()  # Its supervisor starts the flow that wakes it.
    how = "is loading" if record.service.state == "starting" else "is parked, and is to be woken"
    raise TransientError(
        "waking",
        f"{record.submission_id} {how}.",
        "Try again shortly. It gets a slot when another service has had its stay.",
    )


def may_be_parked(error: TransientError) -> bool:
    """Whether a chat's error could come from its service being parked meanwhile."""
    return error.code == "service_unreachable"
