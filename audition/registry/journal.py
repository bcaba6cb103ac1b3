"""Each submission's log, and the times and progress of its stages."""

from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from audition.base.redaction import redact
from audition.records import LogEntry
from audition.registry.database import Repository
from audition.registry.submissions import Ticket
from audition.registry.tables import log_entries, now, stages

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

    def begin_stage(self, ticket: Ticket, name: str, attempt: int) -> None:
        """Mark a stage as running. If it has several tasks, it counts the most attempts of any."""
        key = {**asdict(ticket), "name": name}
        begun = {"state": "running", "started_at": now(), "attempts": attempt}
        with self._database.writing() as connection:
            row = connection.execute(stages.select().filter_by(**key)).first()
            if row is None:
                connection.execute(stages.insert().values(**key, **begun))
                return
            begun["attempts"] = max(row.attempts, attempt)
            if row.state != "done":  # A retry. A teardown after a deactivation, say, is none.
                begun["started_at"] = row.started_at
            connection.execute(stages.update().filter_by(**key).values(begun))

    def update_stage(self, ticket: Ticket, name: str, **values: Any) -> None:
        """Store the values, and the time since the stage's first attempt began."""
        key = {**asdict(ticket), "name": name}
        with self._database.writing() as connection:
            started = connection.scalar(sa.select(stages.c.started_at).filter_by(**key))
            seconds = round((now() - (started or now())).total_seconds(), 3)
            connection.execute(stages.update().filter_by(**key).values(seconds=seconds, **values))

    def close_stages(self, ticket: Ticket) -> None:
        """Mark as failed the stages that an ended run left running."""
        running = stages.update().filter_by(**asdict(ticket), state="running")
        self._database.write(running.values(state="failed"))
