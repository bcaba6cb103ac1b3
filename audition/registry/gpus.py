"""The GPU budget: who holds GPUs, who waits, and whose turn it is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from audition.base.errors import SupersededError
from audition.base.naming import Purpose
from audition.records import Status
from audition.registry.database import Database
from audition.registry.submissions import Ticket, existing
from audition.registry.tables import gpu_claims as claims
from audition.registry.tables import now, submissions

# One whose run has stopped asking holds nobody up, and has its place back when it asks again.
PATIENCE = timedelta(minutes=2)

_WHILE = {"chat": Status.PENDING, "profiler": Status.DEPLOYED}
_OPEN = claims.c.released_at.is_(None)
_GRANTED = claims.c.granted_at.is_not(None)


@dataclass(frozen=True)
class Waiting:
    id: int
    submission_id: str
    purpose: str
    gpus: int
    developer: str


class Gpus:
    def __init__(self, database: Database) -> None:
        self._database = database

    def ask(self, ticket: Ticket, purpose: Purpose, gpus: int, budget: int | None) -> int | None:
        """None once the GPUs are granted, and until then the place in the queue, from 1.

        Nobody overtakes: a claim is granted when there is room for it and for all before it, so a
        large one is not starved by small ones.
        """
        with self._database.writing() as connection:
            if (claim := _claim(connection, ticket, purpose)) and claim.granted_at:
                return None
            asked = {"gpus": gpus, "last_asked_at": now()}
            if claim:
                connection.execute(claims.update().where(claims.c.id == claim.id).values(asked))
            else:
                own = {"submission_id": ticket.submission_id, "epoch": ticket.epoch}
                connection.execute(claims.insert().values(**own, purpose=purpose, **asked))
            line = queue(connection)
            keys = [(each.submission_id, each.purpose) for each in line]
            line = line[: keys.index((ticket.submission_id, purpose)) + 1]
            wanted = _in_use(connection) + sum(each.gpus for each in line)
            if gpus and budget is not None and wanted > budget:
                return len(line)
            granted = claims.update().where(claims.c.id == line[-1].id)
            connection.execute(granted.values(granted_at=now()))
            return None

    def inherit(self, ticket: Ticket, gpus: int) -> None:
        """Take over the GPUs of the service that this deploy replaces, if they are enough."""
        earlier = _of(ticket.submission_id) & (claims.c.epoch < ticket.epoch) & _GRANTED
        enough = (claims.c.purpose == "chat") & (claims.c.gpus >= gpus)
        with self._database.writing() as connection:
            if not _claim(connection, ticket, "chat"):
                taken = claims.update().where(earlier, enough)
                connection.execute(taken.values(epoch=ticket.epoch, gpus=gpus))

    def release(self, submission_id: str, up_to_epoch: int, purpose: Purpose | None = None) -> None:
        """Call it once the services are gone, or the next in turn would find their cards busy."""
        mine = _of(submission_id) & (claims.c.epoch <= up_to_epoch)
        if purpose:
            mine &= claims.c.purpose == purpose
        with self._database.writing() as connection:
            connection.execute(claims.delete().where(mine, ~_GRANTED))
            connection.execute(claims.update().where(mine).values(released_at=now()))

    def in_use(self) -> int:
        with self._database.reading() as connection:
            return _in_use(connection)


def queue(connection: sa.Connection) -> list[Waiting]:
    developer = submissions.c.developer_uid
    columns = (claims.c.id, claims.c.submission_id, claims.c.purpose, claims.c.gpus, developer)
    asking = sa.select(*columns).join_from(claims, submissions)
    asking = asking.where(_OPEN, ~_GRANTED, claims.c.last_asked_at > now() - PATIENCE)
    if not (waiting := [Waiting(*row) for row in connection.execute(asking.order_by(claims.c.id))]):
        return []
    turns = sa.select(developer, sa.func.max(claims.c.granted_at)).join_from(claims, submissions)
    turns = turns.where(_GRANTED, claims.c.purpose == "chat")
    turns = turns.where(developer.in_({each.developer for each in waiting}))
    last = {name: at.timestamp() for name, at in connection.execute(turns.group_by(developer))}
    return in_turn(waiting, last)


def in_turn(waiting: Sequence[Waiting], last_turn: Mapping[str, float]) -> list[Waiting]:
    """Each developer's first claim, then each one's second. Who was served longest ago leads.

    Profilers come after every deploy.
    """
    rounds, counted = {}, Counter[str]()
    for claim in waiting:
        rounds[claim] = counted[claim.developer] if claim.purpose == "chat" else len(waiting)
        counted[claim.developer] += claim.purpose == "chat"
    return sorted(waiting, key=lambda c: (rounds[c], last_turn.get(c.developer, 0.0), c.id))


def _claim(connection: sa.Connection, ticket: Ticket, purpose: Purpose) -> sa.Row[Any] | None:
    row = existing(connection, ticket.submission_id)
    if (row.status, row.epoch) != (_WHILE[purpose], ticket.epoch):
        raise SupersededError.of(ticket.submission_id)
    own = _of(ticket.submission_id), claims.c.epoch == ticket.epoch, claims.c.purpose == purpose
    return connection.execute(claims.select().where(*own)).first()


def _of(submission_id: str) -> sa.ColumnElement[bool]:
    return (claims.c.submission_id == submission_id) & _OPEN


def _in_use(connection: sa.Connection) -> int:
    return int(connection.scalar(sa.select(sa.func.sum(claims.c.gpus)).where(_OPEN, _GRANTED)) or 0)
