"""Each submission's log, and the times and progress of its stages."""

from typing import Any

import sqlalchemy as sa

from audition.base.errors import redact
from audition.records import LogEntry
from audition.registry.database import Database
from audition.registry.submissions import Ticket
from audition.registry.tables import log_entries, now, stages

MAX_MESSAGE_LENGTH = 10_000


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database

    def log(self, submission_id: str, level: str, stage: str | None, message: str) -> None:
        entry = {"level": level, "stage": stage, "message": redact(message)[:MAX_MESSAGE_LENGTH]}
        with self._database.writing() as connection:
            connection.execute(
                log_entries.insert().values(submission_id=submission_id, timestamp=now(), **entry)
            )

    def entries(self, submission_id: str) -> list[LogEntry]:
        query = log_entries.select().where(log_entries.c.submission_id == submission_id)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(log_entries.c.id)).mappings()
            return [LogEntry.model_validate(dict(row)) for row in rows]

    def begin_stage(self, ticket: Ticket, name: str, attempt: int) -> None:
        """A stage made of several tasks, one to a file, counts the most attempts that any took."""
        with self._database.writing() as connection:
            if row := connection.execute(stages.select().where(_is(ticket, name))).first():
                again = {"state": "running", "attempts": max(row.attempts, attempt)}
                if row.state == "done":  # Not a retry: a teardown after a deactivation, say.
                    again |= {"started_at": now()}
                connection.execute(stages.update().where(_is(ticket, name)).values(again))
                return
            connection.execute(
                stages.insert().values(
                    submission_id=ticket.submission_id,
                    epoch=ticket.epoch,
                    name=name,
                    started_at=now(),
                    state="running",
                    seconds=0.0,
                    attempts=attempt,
                    cached=False,
                )
            )

    def update_stage(self, ticket: Ticket, name: str, **values: Any) -> None:
        """Store the values, and the time since the stage's first attempt began."""
        with self._database.writing() as connection:
            started = connection.scalar(sa.select(stages.c.started_at).where(_is(ticket, name)))
            seconds = round((now() - (started or now())).total_seconds(), 3)
            connection.execute(
                stages.update().where(_is(ticket, name)).values(seconds=seconds, **values)
            )

    def close_stages(self, ticket: Ticket) -> None:
        """Mark what a run that has ended left running."""
        running = sa.and_(_of(ticket), stages.c.state == "running")
        with self._database.writing() as connection:
            connection.execute(stages.update().where(running).values(state="failed"))


def _of(ticket: Ticket) -> sa.ColumnElement[bool]:
    return (stages.c.submission_id == ticket.submission_id) & (stages.c.epoch == ticket.epoch)


def _is(ticket: Ticket, name: str) -> sa.ColumnElement[bool]:
    return _of(ticket) & (stages.c.name == name)
