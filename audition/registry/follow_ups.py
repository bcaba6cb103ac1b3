"""The runs of `evaluate` and `profile`. Only the latest to start may store its flow's results."""

from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from audition.base.errors import Failure, SupersededError
from audition.records import FollowUpName, Status
from audition.registry.database import Repository, upsert
from audition.registry.journal import begin_stage, end_stages
from audition.registry.submissions import Ticket, existing
from audition.registry.tables import follow_ups, now, stages, submissions
from audition.registry.timeline import follow_up_stage

_UNDER_WAY = follow_ups.c.state.in_(("queued", "running"))


@dataclass(frozen=True)
class FollowUpLease:
    """A run's right to measure a service. It lapses with the service, or at a later run."""

    ticket: Ticket
    flow: FollowUpName
    run_id: str

    @property
    def submission_id(self) -> str:
        return self.ticket.submission_id


class FollowUps(Repository):
    def queue(self, submission_id: str, flow: FollowUpName, run_id: str) -> None:
        """Record a run as queued, unless it has started or another is running."""
        latest = follow_ups.select().filter_by(submission_id=submission_id, flow=flow)
        with self._database.writing() as connection:
            row = connection.execute(latest).first()
            if not (row and (row.flow_run_id == run_id or row.state == "running")):
                _replace(connection, submission_id, flow, run_id, "queued")

    def begin(self, submission_id: str, flow: FollowUpName, run_id: str) -> FollowUpLease:
        with self._database.writing() as connection:
            ticket = Ticket(submission_id, existing(connection, submission_id).epoch)
            _replace(connection, submission_id, flow, run_id, "running")
            replaced = stages.c.name.startswith(follow_up_stage(flow, ""))
            end_stages(connection, submission_id, replaced, "failed")
            begin_stage(connection, ticket, follow_up_stage(flow, run_id), 1)
        return FollowUpLease(ticket, flow, run_id)

    def turn_of_run(self, run_id: str) -> FollowUpLease | None:
        """Return a run's lease, or None if the run has ended or been replaced."""
        query = sa.select(submissions.c.id, submissions.c.epoch, follow_ups.c.flow).join(follow_ups)
        row = self._database.first(query.where(follow_ups.c.flow_run_id == run_id, _UNDER_WAY))
        return FollowUpLease(Ticket(row.id, row.epoch), row.flow, run_id) if row else None

    def check(self, turn: FollowUpLease) -> None:
        with self._database.reading() as connection:
            check_lease(connection, turn)

    def report(self, turn: FollowUpLease, progress: str) -> None:
        with self._database.writing() as connection:
            check_lease(connection, turn)
            own = follow_ups.update().filter_by(**_own(turn))
            connection.execute(own.values(progress=progress, changed_at=now()))

    def end(self, run_id: str, failure: Failure | None = None) -> None:
        """Record how a run has ended, unless that is done or a later run has taken its place."""
        self._end(follow_ups.c.flow_run_id == run_id, failure)

    def end_running(self, failure: Failure) -> None:
        """End every run that is running or queued. One that starts after all begins afresh."""
        self._end(sa.true(), failure)

    def _end(self, which: sa.ColumnElement[bool], failure: Failure | None) -> None:
        ended: dict[str, Any] = {"state": "done", "progress": None, "changed_at": now()}
        if failure:
            stopped = failure.code in ("superseded", "cancelled", "interrupted")
            ended |= {"state": "stopped" if stopped else "failed", "error": asdict(failure)}
        with self._database.writing() as connection:
            for run in connection.execute(follow_ups.select().where(which, _UNDER_WAY)).all():
                own = stages.c.name == follow_up_stage(run.flow, run.flow_run_id)
                end_stages(connection, run.submission_id, own, "failed" if failure else "done")
            connection.execute(follow_ups.update().where(which, _UNDER_WAY).values(ended))


def check_lease(connection: sa.Connection, turn: FollowUpLease) -> None:
    """Raise SupersededError if the lease has lapsed."""
    row = existing(connection, turn.submission_id)
    if (row.status, row.epoch) != (Status.DEPLOYED, turn.ticket.epoch):
        raise SupersededError.of(turn.submission_id)
    if not connection.execute(follow_ups.select().filter_by(**_own(turn))).first():
        raise SupersededError.of(f"The `{turn.flow}` of {turn.submission_id}")


def _own(turn: FollowUpLease) -> dict[str, str]:
    return {"submission_id": turn.submission_id, "flow": turn.flow, "flow_run_id": turn.run_id}


def _replace(
    connection: sa.Connection, submission_id: str, flow: FollowUpName, run_id: str, state: str
) -> None:
    run = {"flow_run_id": run_id, "state": state, "changed_at": now()}
    upsert(connection, follow_ups, submission_id=submission_id, flow=flow, **run)
