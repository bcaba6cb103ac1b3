"""Decisions to retire or tear down, each stored with the change of status that it makes."""

from dataclasses import dataclass
from datetime import datetime
from typing import assert_never

import sqlalchemy as sa

from audition.records import Status
from audition.records.arena import Action
from audition.registry.database import Repository
from audition.registry.members import memberships
from audition.registry.submissions import StoppedBy, change_status, existing
from audition.registry.tables import decisions, log_entries, now, submissions

_IN_PLAY = (Status.DEPLOYED, Status.INACTIVE, Status.FAILED)


@dataclass(frozen=True)
class Contender:
    """What a decision to retire or tear down needs to know of a submission."""

    submission_id: str
    status: Status
    since: datetime
    epoch: int = 1
    retired_after: float | None = None
    """Its effective battles when it was last retired."""
    meets_voters: bool = True
    """False while a score under its floor keeps it out of battles."""
    stopped_by: StoppedBy | None = None
    channel: str | None = None
    """A channel that it answers for."""


class Decisions(Repository):
    def contenders(self) -> list[Contender]:
        """Return the submissions that are deployed, inactive or failed."""
        columns = submissions.c["id", "status", "status_since", "epoch", "stopped_by"]
        query = sa.select(*columns).where(submissions.c.status.in_(_IN_PLAY))
        redeployed = (decisions.c.action == "deactivate") & (
            submissions.c.status == Status.DEPLOYED
        )
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(submissions.c.id)).all()
            channels = memberships(connection)
            retired = {
                action.target: action.evidence.votes.battles
                for action in _actions(connection, redeployed)
                if action.evidence.votes
            }
        return [
            Contender(
                row.id,
                Status(row.status),
                row.status_since,
                row.epoch,
                retired.get(row.id),
                stopped_by=row.stopped_by,
                channel=channels.get(row.id),
            )
            for row in rows
        ]

    def begin(self, action: Action, *, min_active: int, run_id: str, actor: str) -> bool:
        """Store the decision and change the status. Returns False if its grounds have changed."""
        seen, target = action.evidence, action.target
        stopped_by: StoppedBy | None
        match action.action:
            case "deactivate":
                wanted, stopped_by = Status.INACTIVE, "schedule"
            case "teardown":
                wanted, stopped_by = Status.TEARING_DOWN, None
            case "keep":
                return False
            case _:
                assert_never(action.action)
        active = sa.select(sa.func.count()).where(submissions.c.status == Status.DEPLOYED)
        with self._database.writing() as connection:
            row = existing(connection, target)
            if (row.status, row.epoch) != (seen.status, seen.epoch):
                return False
            if row.stopped_by not in (None, "schedule") or target in memberships(connection):
                return False
            if wanted == Status.INACTIVE and (connection.scalar(active) or 0) <= min_active:
                return False
            change_status(connection, row, wanted, actor, action.reason, stopped_by=stopped_by)
            entry = {"submission_id": target, "timestamp": now()}
            stored = action.model_dump(mode="json", exclude={"target"})
            connection.execute(decisions.insert().values(**entry, **stored, flow_run_id=run_id))
            message = f"Evidence: {seen.model_dump_json(exclude_none=True)}"
            connection.execute(log_entries.insert().values(**entry, level="INFO", message=message))
            return True

    def finish(self, action: Action) -> None:
        own = decisions.update().filter_by(submission_id=action.target, action=action.action)
        self._database.write(own.filter_by(finished_at=None).values(finished_at=now()))

    def unfinished(self) -> list[Action]:
        with self._database.reading() as connection:
            return _actions(connection, decisions.c.finished_at.is_(None))

    def of_run(self, run_id: str) -> list[Action]:
        with self._database.reading() as connection:
            return _actions(connection, decisions.c.flow_run_id == run_id)


def _actions(connection: sa.Connection, wanted: sa.ColumnElement[bool]) -> list[Action]:
    query = decisions.select().join(submissions).where(wanted).order_by(decisions.c.id)
    return [
        Action.model_validate(row._asdict() | {"target": row.submission_id})
        for row in connection.execute(query)
    ]
