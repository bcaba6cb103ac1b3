"""The verbs that only read submissions."""

from collections.abc import Callable
from typing import TypeVar

from audition.base.error_codes import error_codes
from audition.base.errors import RefusedError
from audition.inputs.fields import nearest
from audition.operations.context import Context
from audition.records import JudgedReply, LogEntry, Record, Status
from audition.records.services import Service
from audition.records.submission import ListedSubmission
from audition.records.timeline import RunTimeline

T = TypeVar("T")


def show(context: Context, submission_id: str) -> Record:
    """Get a submission's record."""
    return context.record(submission_id)


def list_models(
    context: Context,
    status: str | None = None,
    developer: str | None = None,
    error: str | None = None,
    torndown: bool = True,
) -> list[Record]:
    """List your submissions, oldest first. An admin gets everyone's.

    `torndown=false` leaves out those that are torn down, unless `status` asks for them.
    """
    return _matching(context.registry.records.find, context, status, developer, error, torndown)


def list_briefly(
    context: Context,
    status: str | None = None,
    developer: str | None = None,
    error: str | None = None,
    torndown: bool = True,
) -> list[ListedSubmission]:
    """List the same submissions as `GET /models/`, with only the fields that a table shows."""
    return _matching(context.registry.records.listed, context, status, developer, error, torndown)


def _matching(
    find: Callable[..., list[T]],
    context: Context,
    status: str | None,
    developer: str | None,
    error: str | None,
    torndown: bool,
) -> list[T]:
    if status and status not in list(Status):
        raise RefusedError(
            "invalid_field", f"{status!r:.80} is not a status.", f"Use one of {', '.join(Status)}."
        )
    own = context.actor.developer
    found: list[T] = []
    if not (own and developer and developer != own) and context.has_registry():
        found = find(
            status=Status(status) if status else None,
            developer=own or developer,
            error=error,
            torndown=torndown or bool(status),
        )
    # An earlier release's code is no longer in the source, and may still be in a record.
    if error and not found and error not in error_codes():
        guess = nearest(error[:100], error_codes())
        raise RefusedError(
            "invalid_field",
            f"{error!r:.80} is not an error code.",
            f"Did you mean {guess}?" if guess else "`audition show` gives a failure's code.",
        )
    return found


def logs(context: Context, submission_id: str) -> list[LogEntry]:
    """Get a submission's log, oldest first."""
    return context.registry.journal.entries(context.record(submission_id).submission_id)


def timeline(context: Context, submission_id: str) -> list[RunTimeline]:
    """Get a submission's runs with the times of their stages, oldest first."""
    return context.registry.journal.timeline(context.record(submission_id).submission_id)


def replies(context: Context, submission_id: str, topic: str | None = None) -> list[JudgedReply]:
    """Get the replies behind a model's scores, lowest first."""
    return context.registry.replies.judged(context.record(submission_id).submission_id, topic)


def services(context: Context) -> list[Service]:
    """List the services that answer for your submissions. An admin gets all, with everyone's."""
    if not context.has_registry():
        return []
    names = context.registry.records.names(context.actor.developer)
    own = {each.submission_id: age for age, each in enumerate(names)}
    found = (
        Service(
            id=each.name,
            state=each.shown_state,
            submissions=sorted(own.keys() & each.submission_ids, key=own.__getitem__),
            since=each.since,
            gpus=each.gpus,
            is_profiler=each.purpose == "profiler",
        )
        for each in context.registry.services.all()
    )
    return [each for each in found if each.submissions]
