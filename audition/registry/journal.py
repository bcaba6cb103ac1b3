"""Each submission's log, and the times and progress of its stages."""

from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from audition.base.redaction import redact
from audition.records import LogEntry, StatusChange
from audition.records.timeline import RunTimeline
from audition.registry.database import Repository
from audition.registry.submissions import Ticket
from audition.registry.tables import log_entries, now, stages, status_changes
from audition.registry.timeline import FOLLOW_UP_MARK, clock, run_timelines, seconds_until

MAX_MESSAGE_LENGTH = 10_000


class Journal(Repository):
    def log(self, submission_id: str, level: str, stage: str | None, message: str) -> None:
        entry = {"level": level, "stage": stage, "message": redact(message)[:MAX_MESSAGE_LENGTH]}
        self._database.write(
            log_entries.insert().values(submission_id=submission_id, timestamp=now(), **entry)
        )

    def entries(self, submission_id: str) -> list[LogEntry]:
        query = log_entries.select().filter_by(submission_id=submission_id).order_by("id")
        return [LogEntry.model_validate(row._asdict()) for row in self._database.rows(query)]

    def timeline(self, submission_id: str) -> list[RunTimeline]:
        """Return every run that the submission has had, oldest first."""
        changes = status_changes.select().filter_by(submission_id=submission_id).order_by("id")
        timed = stages.select().filter_by(submission_id=submission_id)
        with self._database.reading() as connection:
            history = [StatusChange(**row._asdict()) for row in connection.execute(changes)]
            rows = [row._asdict() for row in connection.execute(timed)]
        return run_timelines(history, rows, now())

    def begin_stage(self, ticket: Ticket, name: str, attempt: int) -> None:
        with self._database.writing() as connection:
            begin_stage(connection, ticket, name, attempt)

    def update_stage(self, ticket: Ticket, name: str, **values: Any) -> None:
        """Store the values, and the time since the stage's first attempt began."""
        key = {**asdict(ticket), "name": name}
        with self._database.writing() as connection:
            started = connection.scalar(sa.select(stages.c.started_at).filter_by(**key))
            seconds = round((now() - (started or now())).total_seconds(), 3)
            connection.execute(stages.update().filter_by(**key).values(seconds=seconds, **values))

    def beat(self, ticket: Ticket, name: str) -> None:
        """Store a stage's time so far, which shows that its run is alive, unless it has ended."""
        key = {**asdict(ticket), "name": name, "state": "running"}
        with self._database.writing() as connection:
            if row := connection.execute(stages.select().filter_by(**key)).first():
                seconds = seconds_until(row._asdict(), now())
                connection.execute(stages.update().filter_by(**key).values(seconds=seconds))

    def close_stages(self, ticket: Ticket) -> None:
        """Mark as failed the stages that an ended deploy left running."""
        own = (stages.c.epoch == ticket.epoch) & ~stages.c.name.contains(FOLLOW_UP_MARK)
        with self._database.writing() as connection:
            end_stages(connection, ticket.submission_id, own, "failed")


def begin_stage(connection: sa.Connection, ticket: Ticket, name: str, attempt: int) -> None:
    """Mark a stage as running. If it has several tasks, it counts the most attempts of any."""
    key = {**asdict(ticket), "name": name}
    begun: dict[str, Any] = {"state": "running", "started_at": now(), "attempts": attempt}
    row = connection.execute(stages.select().filter_by(**key)).first()
    if row is None:
        connection.execute(stages.insert().values(**key, **begun))
        return
    begun["attempts"] = max(row.attempts, attempt)
    if row.state != "done":  # A retry. A teardown after a deactivation, say, is none.
        begun["started_at"] = row.started_at
    begun["seconds"] = round((now() - begun["started_at"]).total_seconds(), 3)
    connection.execute(stages.update().filter_by(**key).values(begun))


def end_stages(
    connection: sa.Connection, submission_id: str, of_run: sa.ColumnElement[bool], state: str
) -> None:
    """End a run's running stages, at the time that it had reached."""
    own = stages.select().filter_by(submission_id=submission_id).where(of_run)
    rows = [row._asdict() for row in connection.execute(own)]
    for row in (row for row in rows if row["state"] == "running"):
        key = {column.name: row[column.name] for column in stages.primary_key}
        seconds = seconds_until(row, now() if state == "done" else clock(rows, now()))
        connection.execute(stages.update().filter_by(**key).values(state=state, seconds=seconds))
