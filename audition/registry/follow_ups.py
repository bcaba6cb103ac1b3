"""The runs that follow a deploy. The latest to start owns its flow's results."""

from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from audition.base.errors import Failure, SupersededError
from audition.records import Data, FollowUpName, Status
from audition.registry.database import Database
from audition.registry.score_tables import follow_ups, measurements
from audition.registry.submissions import Ticket, existing
from audition.registry.tables import now, submissions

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


class FollowUps:
    def __init__(self, database: Database) -> None:
        self._database = database

    def queue(self, submission_id: str, flow: FollowUpName, run_id: str) -> None:
        """Note a run that is on its way, unless it has started or another is at work."""
        with self._database.writing() as connection:
            row = connection.execute(follow_ups.select().where(_of(submission_id, flow))).first()
            if not (row and (row.flow_run_id == run_id or row.state == "running")):
                _replace(connection, submission_id, flow, run_id, "queued")

    def begin(self, submission_id: str, flow: FollowUpName, run_id: str) -> FollowUpLease:
        with self._database.writing() as connection:
            epoch = existing(connection, submission_id).epoch
            _replace(connection, submission_id, flow, run_id, "running")
        return FollowUpLease(Ticket(submission_id, epoch), flow, run_id)

    def turn_of_run(self, run_id: str) -> FollowUpLease | None:
        """What this run was measuring, if it has not finished with it."""
        query = sa.select(submissions.c.id, submissions.c.epoch, follow_ups.c.flow).join(follow_ups)
        with self._database.reading() as connection:
            unfinished = query.where(follow_ups.c.flow_run_id == run_id, _UNDER_WAY)
            row = connection.execute(unfinished).first()
        return FollowUpLease(Ticket(row.id, row.epoch), row.flow, run_id) if row else None

    def check(self, turn: FollowUpLease) -> None:
        with self._database.reading() as connection:
            held(connection, turn)

    def report(self, turn: FollowUpLease, progress: str) -> None:
        with self._database.writing() as connection:
            held(connection, turn)
            connection.execute(
                follow_ups.update().where(_own(turn)).values(progress=progress, changed_at=now())
            )

    def save(self, turn: FollowUpLease, name: str, value: Data) -> None:
        """A topic's score, or the profile, in place of the last."""
        key = {"submission_id": turn.submission_id, "flow": turn.flow, "name": name}
        with self._database.writing() as connection:
            held(connection, turn)
            connection.execute(measurements.delete().filter_by(**key))
            connection.execute(measurements.insert().values(**key, value=value.to_dict()))

    def end(self, run_id: str, failure: Failure | None = None) -> None:
        """Record how a run has ended, unless that is done or a later run has taken its place."""
        self._end(follow_ups.c.flow_run_id == run_id, failure)

    def end_running(self, failure: Failure) -> None:
        """Every run, the queued ones too: one that starts after all begins afresh."""
        self._end(sa.true(), failure)

    def _end(self, which: sa.ColumnElement[bool], failure: Failure | None) -> None:
        ended: dict[str, Any] = {"state": "done", "progress": None, "changed_at": now()}
        if failure:
            stopped = failure.code in ("superseded", "cancelled", "interrupted")
            ended |= {"state": "stopped" if stopped else "failed", "error": asdict(failure)}
        with self._database.writing() as connection:
            connection.execute(follow_ups.update().where(which, _UNDER_WAY).values(ended))


def held(connection: sa.Connection, turn: FollowUpLease) -> None:
    row = existing(connection, turn.submission_id)
    if (row.status, row.epoch) != (Status.DEPLOYED, turn.ticket.epoch):
        raise SupersededError.of(turn.submission_id)
    if not connection.execute(follow_ups.select().where(_own(turn))).first():
        raise SupersededError.of(f"The `{turn.flow}` of {turn.submission_id}")


def _of(submission_id: str, flow: FollowUpName) -> sa.ColumnElement[bool]:
    return (follow_ups.c.submission_id == submission_id) & (follow_ups.c.flow == flow)


def _own(turn: FollowUpLease) -> sa.ColumnElement[bool]:
    return _of(turn.submission_id, turn.flow) & (follow_ups.c.flow_run_id == turn.run_id)


def _replace(
    connection: sa.Connection, submission_id: str, flow: FollowUpName, run_id: str, state: str
) -> None:
    connection.execute(follow_ups.delete().where(_of(submission_id, flow)))
    run = {"flow_run_id": run_id, "state": state, "changed_at": now()}
    connection.execute(follow_ups.insert().values(submission_id=submission_id, flow=flow, **run))
