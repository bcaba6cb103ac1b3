"""Reads the registry for `reconcile` in one transaction, and makes the changes that it decides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime

import sqlalchemy as sa

from audition.base.errors import Failure
from audition.records import Status
from audition.registry.artifacts import USED, Build
from audition.registry.database import Repository
from audition.registry.facts import Facts
from audition.registry.services import KnownService, read_services
from audition.registry.submissions import Ticket, change_status, existing, start_epoch
from audition.registry.tables import artifacts, follow_ups, status_changes, submissions

ACTOR = "reconcile"
STACK_ACTOR = "the stack"
STACK_STOPPED = "stack_stopped"
"""The code of a service that was stopped on purpose. Starting it again is no restart."""

_BUILDS = sa.select(
    *artifacts.c["key", "build_id", "state", "store"],
    artifacts.c.builder.is_not(None).label("leased"),
    USED.label("used"),
).where(artifacts.c.build_id.is_not(None))


@dataclass(frozen=True)
class Entry:
    """What `reconcile` knows of one submission."""

    id: str
    status: Status
    epoch: int
    flow_run_id: str | None = None
    pending_since: datetime | None = None
    """When it last became `pending`, or None if that was long ago."""
    restarts: int = 0
    """How often `reconcile` has lately restarted it, since anyone else last deployed it."""


@dataclass(frozen=True)
class KnownBuild(Build):
    state: str
    leased: bool
    used: bool

    @property
    def needs_its_files(self) -> bool:
        """Whether it is ready or being made. A build that has lost its lease never resumes."""
        return self.state == "ready" or self.leased


@dataclass(frozen=True)
class Ledger:
    """A snapshot of all that `reconcile` needs from the registry."""

    label: str | None
    entries: Mapping[str, Entry]
    builds: Mapping[str, KnownBuild] = field(default_factory=dict)
    """The latest build of each artifact, by build id."""
    services: Sequence[KnownService] = ()
    follow_ups: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The run id of each unfinished follow-up, by submission and flow."""

    def service_of(self) -> dict[str, KnownService]:
        """Return each deployed submission's service, unless a copy of this registry made it."""
        return {
            user.submission_id: service
            for service in self.services
            if service.purpose == "chat" and service.installation == self.label
            for user in service.users(Status.DEPLOYED)
        }

    def run_ids(self) -> set[str]:
        """Return the ids of the runs that the registry is waiting for."""
        pending = (each for each in self.entries.values() if each.status == Status.PENDING)
        return {*filter(None, (each.flow_run_id for each in pending)), *self.follow_ups.values()}


class Upkeep(Repository):
    def ledger(self, restarts_since: datetime) -> Ledger:
        label = Facts(self._database).label(create=False)
        unfinished = follow_ups.select().where(follow_ups.c.state.in_(("queued", "running")))
        with self._database.reading() as connection:
            builds = [KnownBuild(**row._asdict()) for row in connection.execute(_BUILDS)]
            return Ledger(
                label,
                _entries(connection, restarts_since),
                {build.build_id: build for build in builds},
                read_services(connection),
                {(f.submission_id, f.flow): f.flow_run_id for f in connection.execute(unfinished)},
            )

    def build(self, build_id: str) -> KnownBuild | None:
        row = self._database.first(_BUILDS.where(artifacts.c.build_id == build_id))
        return KnownBuild(**row._asdict()) if row else None

    def is_unchanged(self, submission_id: str, seen: Entry | None) -> bool:
        row = self._database.first(submissions.select().filter_by(id=submission_id))
        return (row and (row.status, row.epoch, row.flow_run_id)) == _state(seen)

    def settle(self, seen: Entry, failure: Failure, *, again: bool) -> Ticket | None:
        """Fail the submission, or start it `again`. Returns None if it has changed since `seen`."""
        with self._database.writing() as connection:
            row = existing(connection, seen.id)
            if (row.status, row.epoch, row.flow_run_id) != _state(seen):
                return None
            if row.status == Status.PENDING or not again:
                change_status(
                    connection, row, Status.FAILED, ACTOR, failure.code, error=asdict(failure)
                )
            if not again:
                return Ticket(seen.id, seen.epoch)
            reason = f"started again after {failure.code}"
            actor = STACK_ACTOR if failure.code == STACK_STOPPED else ACTOR
            return start_epoch(connection, existing(connection, seen.id), actor, reason)


def _state(entry: Entry | None) -> tuple[Status, int, str | None] | None:
    return (entry.status, entry.epoch, entry.flow_run_id) if entry else None


def _entries(connection: sa.Connection, since: datetime) -> dict[str, Entry]:
    changes = status_changes.c
    recent = sa.select(changes.submission_id, changes.timestamp, changes.actor).where(
        changes.status == Status.PENDING, changes.timestamp > since
    )
    began, restarts = dict[str, datetime](), defaultdict[str, int](int)
    for name, moment, actor in connection.execute(recent.order_by(changes.id)):
        began[name], restarts[name] = moment, restarts[name] + 1 if actor == ACTOR else 0
    own = submissions.c
    rows = connection.execute(sa.select(own.id, own.status, own.epoch, own.flow_run_id))
    return {
        name: Entry(name, Status(status), epoch, run_id, began.get(name), restarts[name])
        for name, status, epoch, run_id in rows
    }
