"""Closes the registry's open work when the embedded stack is about to stop."""

from audition.base.errors import TransientError
from audition.reconciling.endings import settle
from audition.records import Status
from audition.registry import Registry, Ticket


def fail_open_work(registry: Registry) -> None:
    """Fail every pending deploy and running follow-up, since no run will be left to finish it."""
    failure = TransientError(
        "interrupted", "The stack stopped during the deploy.", "Redeploy to start again."
    ).failure
    for record in registry.records.find(status=Status.PENDING):
        settle(registry, Ticket(record.submission_id, record.epoch), failure, actor="the stack")
    registry.follow_ups.end_running(
        TransientError("interrupted", "The stack stopped.", "Run it again.").failure
    )
