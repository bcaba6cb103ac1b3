"""Each service's state. Every change names the epoch that it is meant for.

    stopped → starting → running ⇄ unhealthy → stopping → stopped

A stopped service that submissions still use is *parked*. One that is stopping keeps its slot and
its GPUs, or the next in turn would find the cards busy.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from audition.base.naming import Purpose, ServiceId
from audition.records import Status
from audition.records.services import ServiceState
from audition.registry.database import Repository
from audition.registry.tables import now, services, submissions
from audition.registry.tables import service_references as references

State = Literal["stopped", "starting", "running", "unhealthy", "stopping"]
ACTIVE = ("starting", "running", "unhealthy")

_LIVE = (Status.PENDING, Status.DEPLOYED)
GRANTED = references.c.state == "granted"
# A status changes first, and the reference follows. In between it no longer counts.
IN_USE = GRANTED & sa.exists().where(
    submissions.c.id == references.c.submission_id,
    submissions.c.status.in_(_LIVE),
).correlate(references)


@dataclass(frozen=True)
class Reference:
    """One submission's use of a service, with that submission's status and endpoint."""

    submission_id: str
    epoch: int
    purpose: Purpose
    state: Literal["waiting", "granted", "leaving"]
    status: Status
    endpoint: str | None = None


@dataclass(frozen=True, kw_only=True)
class KnownService:
    """A service's row. `tables.py` explains the fields."""

    name: str
    purpose: Purpose = "chat"
    installation: str
    store: Mapping[str, Any]
    gpus: int = 0
    state: State
    since: datetime
    epoch: int = 1
    is_created: bool = True
    edition: int = 1
    ready_at: datetime | None = None
    load_seconds: float | None = None
    wanted_at: datetime | None = None
    used_at: datetime | None = None
    chatted_at: datetime | None = None
    references: Sequence[Reference] = ()

    @property
    def id(self) -> ServiceId:
        return ServiceId(self.name, self.epoch, self.purpose)

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def is_being_parked(self) -> bool:
        """Whether it is stopping, and not because its last submission's run is stopping it."""
        return self.state == "stopping" and all(r.state != "leaving" for r in self.references)

    @property
    def shown_state(self) -> ServiceState:
        return shown_state(self.state, is_granted=bool(self.users(Status.DEPLOYED)))

    @property
    def submission_ids(self) -> list[str]:
        """Those that it answers for, or that wait for it."""
        staying = (each for each in self.references if each.state != "leaving")
        return [each.submission_id for each in staying if each.status in _LIVE]

    def users(self, status: Status) -> list[Reference]:
        """Return the granted references of the submissions that have this status."""
        return [r for r in self.references if r.state == "granted" and r.status == status]


def shown_state(state: str, *, is_granted: bool) -> ServiceState:
    """Return the state as users see it. A service that is waited for counts as starting."""
    if state in ("running", "unhealthy"):
        return "running" if state == "running" else "unhealthy"
    return "parked" if is_granted and state != "starting" else "starting"


class ServiceStates(Repository):
    def all(self) -> list[KnownService]:
        """Return each service that is referred to or has not stopped, by name."""
        with self._database.reading() as connection:
            return read_services(connection)

    def get(self, name: str) -> KnownService | None:
        with self._database.reading() as connection:
            return next(iter(read_services(connection, services.c.name == name)), None)

    def engine(self, name: str) -> dict[str, Any]:
        return dict(self._database.scalar(sa.select(services.c.engine).filter_by(name=name)))

    def variants(self, name: str) -> tuple[int, Sequence[Any]]:
        """Return the edition, and each submission that the service should answer for now."""
        served = (
            sa.select(submissions.c.id, submissions.c.fitted, references.c.epoch)
            .join_from(references, submissions)
            .where(references.c.service == name, IN_USE)
        )
        with self._database.reading() as connection:
            row = row_of(connection, name)
            rows = connection.execute(served.order_by(references.c.id)).all()
            return row.edition, rows if row.state in ACTIVE else []

    def note_created(self, service: ServiceId, address: str | None) -> bool:
        """Record that the runtime has the service, or with no address that it has refused it.

        Returns False if this epoch is no longer wanted.
        """
        with self._database.writing() as connection:
            if not connection.execute(_update(service, ACTIVE).values(is_created=True)).rowcount:
                return False
            if address and service.purpose == "chat":
                _move_endpoints(connection, service.name, address)
            return True

    def note_ready(self, service: ServiceId) -> None:
        with self._database.writing() as connection:
            row = row_of(connection, service.name)
            if row.epoch == service.epoch and row.state in ("starting", "unhealthy"):
                load = {"ready_at": now(), "load_seconds": (now() - row.since).total_seconds()}
                first = {} if row.ready_at else load
                change_state(connection, row, "running", wanted_at=None, **first)

    def note_unhealthy(self, service: ServiceId) -> bool:
        running = _update(service, ["running"])
        return bool(self._database.write(running.values(state="unhealthy", since=now())))

    def note_use(self, service: ServiceId, **moments: datetime) -> None:
        """Set `used_at` or `chatted_at`."""
        self._database.write(_update(service, ACTIVE).values(moments))

    def note_stopped(self, service: ServiceId) -> None:
        self._database.write(_update(service, ["stopping"]).values(state="stopped"))

    def want(self, name: str) -> None:
        """Ask for a parked service to be woken. The first such call sets its place in the line."""
        unwanted = (services.c.name == name, services.c.wanted_at.is_(None))
        is_parked = services.c.state.not_in(ACTIVE)
        if self._database.first(sa.select(services.c.name).where(*unwanted, is_parked)):
            wanted = services.update().where(*unwanted, is_parked).values(wanted_at=now())
            self._database.write(wanted)

    def renew(self, service: ServiceId) -> None:
        """Give a dead service a new epoch, unless someone else has done so."""
        with self._database.writing() as connection:
            row = row_of(connection, service.name)
            if row.epoch == service.epoch and row.state in ACTIVE:
                begin_epoch(connection, row)


def read_services(
    connection: sa.Connection, wanted: sa.ColumnElement[bool] | None = None
) -> list[KnownService]:
    if wanted is None:
        is_used = sa.exists().where(references.c.service == services.c.name).correlate(services)
        wanted = (services.c.state != "stopped") | is_used
    users = (
        sa.select(*references.c["service", "submission_id", "epoch", "purpose", "state"])
        .add_columns(submissions.c.status, submissions.c.endpoint)
        .join_from(references, submissions)
        .join(services)
    )
    by_service = defaultdict(list)
    for name, *values in connection.execute(users.where(wanted).order_by(references.c.id)):
        by_service[name].append(Reference(*values))
    columns = [services.c[each.name] for each in fields(KnownService) if each.name in services.c]
    rows = connection.execute(sa.select(*columns).where(wanted).order_by(services.c.name))
    return [KnownService(**row._asdict(), references=by_service[row.name]) for row in rows]


def row_of(connection: sa.Connection, name: str) -> sa.Row[Any]:
    return connection.execute(services.select().filter_by(name=name)).one()


def begin_epoch(connection: sa.Connection, row: sa.Row[Any]) -> None:
    """Give the service a slot, for whoever creates it next."""
    fresh = {"is_created": False, "ready_at": None, "used_at": None, "chatted_at": None}
    change_state(connection, row, "starting", epoch=row.epoch + 1, **fresh)


def change_state(connection: sa.Connection, row: sa.Row[Any], state: State, **values: Any) -> None:
    if (row.state in ACTIVE) != (state in ACTIVE):
        values["edition"] = services.c.edition + 1
        count_gpu_time(connection, references.c.service == row.name)
    own = services.update().filter_by(name=row.name)
    connection.execute(own.values(state=state, since=now(), **values))
    if state in ACTIVE:
        holders = references.update().where(references.c.service == row.name, GRANTED)
        connection.execute(holders.filter_by(held_since=None).values(held_since=now()))


def count_gpu_time(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Add these references' GPU time to their submissions', and stop counting it."""
    held = sa.select(references.c.submission_id, references.c.held_since, services.c.gpus)
    held = held.join_from(references, services).where(which, references.c.held_since.is_not(None))
    for name, since, gpus in connection.execute(held.where(services.c.gpus > 0)).all():
        total = submissions.c.gpu_seconds + gpus * (now() - since).total_seconds()
        connection.execute(submissions.update().filter_by(id=name).values(gpu_seconds=total))
    connection.execute(references.update().where(which).values(held_since=None))


def _update(service: ServiceId, states: Collection[str]) -> sa.Update:
    own = services.update().filter_by(name=service.name, epoch=service.epoch)
    return own.where(services.c.state.in_(states))


def _move_endpoints(connection: sa.Connection, name: str, address: str) -> None:
    """A local service gets another port if its own is taken."""
    users = sa.select(submissions.c.id, submissions.c.endpoint).join(references)
    moved = users.where(
        references.c.service == name, GRANTED, ~submissions.c.endpoint.startswith(f"{address}/")
    )
    for submission_id, endpoint in connection.execute(moved).all():
        own = submissions.update().filter_by(id=submission_id)
        connection.execute(own.values(endpoint=f"{address}/{endpoint.rpartition('/')[2]}"))
