"""Which submissions use each service. The last reference to go stops it.

A reference is `waiting` until its service has a slot, then `granted`. One that goes is `leaving`
until the service has been told or stopped, so that whoever finds it after a crash can finish that.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from audition.base.errors import SupersededError
from audition.base.naming import Purpose
from audition.records import Status
from audition.registry.database import Repository
from audition.registry.services import (
    ACTIVE,
    GRANTED,
    KnownService,
    begin_epoch,
    change_state,
    count_gpu_time,
    read_services,
    row_of,
)
from audition.registry.submissions import Ticket, existing
from audition.registry.tables import now, services, submissions
from audition.registry.tables import service_references as references

_WHILE = {"chat": Status.PENDING, "profiler": Status.DEPLOYED}
_STAYING = references.c.state != "leaving"


@dataclass(frozen=True, kw_only=True)
class NewService:
    """The service that a submission needs. One with the same `key` is used if there is one."""

    key: str
    name: str
    purpose: Purpose
    installation: str
    engine: Mapping[str, Any]
    store: Mapping[str, Any]
    gpus: int


class Sharing(Repository):
    def join(self, ticket: Ticket, wanted: NewService) -> None:
        """Refer to the service, in place of any that the submission had for this purpose.

        A service that the submission had to itself is started afresh, and passes on its slot.
        """
        with self._database.writing() as connection:
            _require_wanted(connection, ticket, wanted.purpose)
            row = _found_or_added(connection, wanted)
            mine = _of(ticket.submission_id, [wanted.purpose]) & _STAYING
            had = connection.execute(references.select().where(mine)).first()
            if had and (had.service, had.epoch) == (row.name, ticket.epoch):
                return
            freed = _leave(connection, mine)
            # Its place in the queue stays if only the settings have changed.
            asked = {"created_at": had.created_at if had and had.state == "waiting" else now()}
            own = {**asdict(ticket), "purpose": wanted.purpose, "service": row.name}
            added = references.insert().values(**own, **asked, state="waiting", last_asked_at=now())
            connection.execute(added)
            row = row_of(connection, row.name)
            if row.state == "stopped" and not _has_users(connection, row.name):
                change_state(connection, row, "stopped")  # It is waited for from now on.
            if row.state in ACTIVE or any(each.gpus >= row.gpus for each in freed):
                grant(connection, current(connection, ticket, wanted.purpose))

    def service_of(self, ticket: Ticket, purpose: Purpose = "chat") -> KnownService:
        """Return the service that this run has joined. Raises SupersededError if it has none."""
        with self._database.reading() as connection:
            name = current(connection, ticket, purpose).service
            return read_services(connection, services.c.name == name)[0]

    def services_of(self, submission_id: str) -> list[KnownService]:
        """Return each service that the submission refers to, or is leaving."""
        names = sa.select(references.c.service).filter_by(submission_id=submission_id)
        with self._database.reading() as connection:
            return read_services(connection, services.c.name.in_(names.correlate(None)))

    def leave(self, ticket: Ticket, purposes: Collection[Purpose]) -> None:
        """Mark the references of this and earlier epochs as leaving, but never a later one."""
        mine = _of(ticket.submission_id, purposes) & (references.c.epoch <= ticket.epoch)
        with self._database.writing() as connection:
            _leave(connection, mine & _STAYING)

    def leaving(self, submission_id: str) -> dict[int, str]:
        """Return the service of each reference that is leaving, by the reference's number."""
        query = references.select().filter_by(submission_id=submission_id, state="leaving")
        return {row.id: row.service for row in self._database.rows(query)}

    def forget(self, number: int) -> None:
        self._database.write(references.delete().filter_by(id=number, state="leaving"))

    def take_check_turn(self, ticket: Ticket, seconds: float) -> bool:
        """Take or extend the lease for a stress check. Two at once would slow each other down."""
        with self._database.writing() as connection:
            own = current(connection, ticket, "chat")
            others = sa.select(references.c.id).join_from(references, submissions)
            others = others.where(
                references.c.service == own.service,
                references.c.id != own.id,
                references.c.checks_until > now(),
                references.c.epoch == submissions.c.epoch,
                submissions.c.status == Status.PENDING,
            )
            if connection.execute(others).first():
                return False
            until = now() + timedelta(seconds=seconds)
            connection.execute(references.update().filter_by(id=own.id).values(checks_until=until))
            return True


def current(connection: sa.Connection, ticket: Ticket, purpose: Purpose) -> sa.Row[Any]:
    """Return the run's reference. Raises SupersededError if it is not wanted, or has gone."""
    _require_wanted(connection, ticket, purpose)
    mine = _of(ticket.submission_id, [purpose]) & (references.c.epoch == ticket.epoch) & _STAYING
    if row := connection.execute(references.select().where(mine)).first():
        return row
    raise SupersededError.of(ticket.submission_id)


def grant(connection: sa.Connection, reference: sa.Row[Any]) -> None:
    """Let the submission use its service, which is given a slot if it has none."""
    own = references.update().filter_by(id=reference.id)
    row = row_of(connection, reference.service)
    if row.state not in ACTIVE:
        begin_epoch(connection, row)
        if reference.purpose == "chat":
            asker = submissions.update().filter_by(id=reference.submission_id)
            connection.execute(asker.values(last_turn_at=now()))
    connection.execute(own.values(state="granted", held_since=now()))
    _raise_edition(connection, row.name)


def _leave(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[sa.Row[Any]]:
    """Mark these references as leaving. Returns the services that are left with nobody."""
    names = connection.scalars(sa.select(references.c.service).where(which, GRANTED)).all()
    count_gpu_time(connection, which)
    connection.execute(references.update().where(which).values(state="leaving"))
    freed = []
    for row in [row_of(connection, name) for name in names]:
        _raise_edition(connection, row.name)
        if row.state in ACTIVE and not _has_users(connection, row.name):
            change_state(connection, row, "stopping", wanted_at=None)
            freed.append(row)
    return freed


def _has_users(connection: sa.Connection, name: str) -> bool:
    users = sa.select(references.c.id).where(references.c.service == name, GRANTED)
    return connection.execute(users).first() is not None


def _found_or_added(connection: sa.Connection, wanted: NewService) -> sa.Row[Any]:
    same = services.select().filter_by(key=wanted.key)
    if not connection.execute(same).first():
        fresh = {"state": "stopped", "since": now(), "epoch": 0, "is_created": False, "edition": 0}
        connection.execute(services.insert().values(**asdict(wanted), **fresh))
    return connection.execute(same).one()


def _raise_edition(connection: sa.Connection, name: str) -> None:
    own = services.update().filter_by(name=name)
    connection.execute(own.values(edition=services.c.edition + 1))


def _require_wanted(connection: sa.Connection, ticket: Ticket, purpose: Purpose) -> None:
    row = existing(connection, ticket.submission_id)
    if (row.status, row.epoch) != (_WHILE[purpose], ticket.epoch):
        raise SupersededError.of(ticket.submission_id)


def _of(submission_id: str, purposes: Collection[Purpose]) -> sa.ColumnElement[bool]:
    return (references.c.submission_id == submission_id) & references.c.purpose.in_(purposes)
