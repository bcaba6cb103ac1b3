"""The GPU budget: who holds GPUs, who waits, and whose turn it is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from audition.base.errors import SupersededError
from audition.base.naming import ServiceId
from audition.records import Status
from audition.registry.database import Repository
from audition.registry.submissions import existing
from audition.registry.tables import gpu_claims as claims
from audition.registry.tables import now, submissions

# A claim whose run is silent this long holds nobody up. It keeps its place if it asks again.
PATIENCE = timedelta(minutes=2)

_WHILE = {"chat": Status.PENDING, "profiler": Status.DEPLOYED}
_OPEN = claims.c.released_at.is_(None)
_GRANTED = claims.c.granted_at.is_not(None)


@dataclass(frozen=True)
class WaitingClaim:
    id: int
    submission_id: str
    purpose: str
    gpus: int
    developer: str


class Gpus(Repository):
    def ask(self, service: ServiceId, gpus: int, budget: int | None) -> int | None:
        """Claim GPUs. Returns the place in the queue, from 1, or None once they are granted.

        Nobody overtakes: a claim is granted when there is room for it and for all before it, so a
        large one is not starved by small ones.
        """
        with self._database.writing() as connection:
            claim = _claim(connection, service)
            if claim and claim.granted_at:
                return None
            asked = {"gpus": gpus, "last_asked_at": now()}
            if claim:
                connection.execute(claims.update().where(claims.c.id == claim.id).values(asked))
            else:
                connection.execute(claims.insert().values(**asdict(service), **asked))
            line = queue(connection)
            keys = [(each.submission_id, each.purpose) for each in line]
            line = line[: keys.index((service.submission_id, service.purpose)) + 1]
            wanted = _in_use(connection) + sum(each.gpus for each in line)
            if gpus and budget is not None and wanted > budget:
                return len(line)
            granted = claims.update().where(claims.c.id == line[-1].id)
            connection.execute(granted.values(granted_at=now()))
            return None

    def inherit(self, service: ServiceId, gpus: int) -> None:
        """Take over the GPUs of the service's earlier epoch, if they are enough."""
        earlier = _of(service) & (claims.c.epoch < service.epoch) & _GRANTED
        with self._database.writing() as connection:
            if not _claim(connection, service):
                taken = claims.update().where(earlier, claims.c.gpus >= gpus)
                connection.execute(taken.values(epoch=service.epoch, gpus=gpus))

    def release(self, *services: ServiceId) -> None:
        """Release the claims of these services and of their earlier epochs.

        Call it once the services are gone, or the next in turn would find their cards busy.
        """
        with self._database.writing() as connection:
            for service in services:
                mine = _of(service) & (claims.c.epoch <= service.epoch)
                connection.execute(claims.delete().where(mine, ~_GRANTED))
                connection.execute(claims.update().where(mine).values(released_at=now()))

    def in_use(self) -> int:
        with self._database.reading() as connection:
            return _in_use(connection)


def queue(connection: sa.Connection) -> list[WaitingClaim]:
    """Return the claims that are waiting, in the order in which they will be granted."""
    developer = submissions.c.developer_uid
    columns = (claims.c.id, claims.c.submission_id, claims.c.purpose, claims.c.gpus, developer)
    asking = sa.select(*columns).join_from(claims, submissions)
    asking = asking.where(_OPEN, ~_GRANTED, claims.c.last_asked_at > now() - PATIENCE)
    waiting = [WaitingClaim(*row) for row in connection.execute(asking.order_by(claims.c.id))]
    if not waiting:
        return []
    turns = sa.select(developer, sa.func.max(claims.c.granted_at)).join_from(claims, submissions)
    turns = turns.where(_GRANTED, claims.c.purpose == "chat")
    turns = turns.where(developer.in_({each.developer for each in waiting}))
    last = {name: at.timestamp() for name, at in connection.execute(turns.group_by(developer))}
    return in_turn(waiting, last)


def in_turn(waiting: Sequence[WaitingClaim], last_turn: Mapping[str, float]) -> list[WaitingClaim]:
    """Order the claims fairly: each developer's first, then each one's second, and so on.

    Whoever was served longest ago leads each round. Profilers come after every deploy.
    """
    rounds, counted = {}, Counter[str]()
    for claim in waiting:
        rounds[claim] = counted[claim.developer] if claim.purpose == "chat" else len(waiting)
        counted[claim.developer] += claim.purpose == "chat"
    return sorted(waiting, key=lambda c: (rounds[c], last_turn.get(c.developer, 0.0), c.id))


def _claim(connection: sa.Connection, service: ServiceId) -> sa.Row[Any] | None:
    """Return the service's open claim. Raises SupersededError if the service is not wanted."""
    row = existing(connection, service.submission_id)
    if (row.status, row.epoch) != (_WHILE[service.purpose], service.epoch):
        raise SupersededError.of(service.submission_id)
    own = claims.select().where(_of(service), claims.c.epoch == service.epoch)
    return connection.execute(own).first()


def _of(service: ServiceId) -> sa.ColumnElement[bool]:
    """Select the service's open claims, in any epoch."""
    own = claims.c.submission_id == service.submission_id
    return own & (claims.c.purpose == service.purpose) & _OPEN


def _in_use(connection: sa.Connection) -> int:
    return int(connection.scalar(sa.select(sa.func.sum(claims.c.gpus)).where(_OPEN, _GRANTED)) or 0)
