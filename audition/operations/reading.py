"""The verbs that only read submissions."""

from audition.base.errors import RefusedError
from audition.operations.context import Context
from audition.records import JudgedReply, LogEntry, Record, Status


def show(context: Context, submission_id: str) -> Record:
    """Get a submission's record."""
    return context.record(submission_id)


def list_models(
    context: Context,
    status: str | None = None,
    developer: str | None = None,
    error: str | None = None,
) -> list[Record]:
    """List your submissions, oldest first. An admin gets everyone's."""
    if status and status not in list(Status):
        raise RefusedError(
            "invalid_field", f"{status!r:.80} is not a status.", f"Use one of {', '.join(Status)}."
        )
    own = context.actor.developer
    if (own and developer and developer != own) or not context.has_registry():
        return []
    return context.registry.records.find(
        status=Status(status) if status else None, developer=own or developer, error=error
    )


def logs(context: Context, submission_id: str) -> list[LogEntry]:
    """Get a submission's log, oldest first."""
    return context.registry.journal.entries(context.record(submission_id).submission_id)


def replies(context: Context, submission_id: str, topic: str | None = None) -> list[JudgedReply]:
    """Get the replies behind a model's scores, lowest first."""
    return context.registry.replies.judged(context.record(submission_id).submission_id, topic)
