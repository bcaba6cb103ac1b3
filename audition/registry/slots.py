"""The room for services, in slots and in GPUs: who holds it, who waits, and whose turn it is."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from audition.base.naming import Purpose
from audition.registry.database import Repository
from audition.registry.members import memberships
from audition.registry.services import (
    ACTIVE,
    KnownService,
    begin_epoch,
    change_state,
    read_services,
    row_of,
)
from audition.registry.sharing import current, grant
from audition.registry.submissions import Ticket
from audition.registry.tables import follow_ups, now, services, submissions
from audition.registry.tables import service_references as references

# A claim whose run is silent this long holds nobody up. It keeps its place if it asks again.
PATIENCE = timedelta(minutes=2)


@dataclass(frozen=True)
class Room:
    """How many services may run at once, and how many GPUs they may hold. None is no limit."""

    slots: int | None = None
    gpus: int | None = None

    def __str__(self) -> str:
        limits = {"max_running": self.slots, "gpu_budget": self.gpus}
        return "room within " + " and ".join(f"{n}={limit}" for n, limit in limits.items() if limit)

    def holds(self, sizes: Iterable[int]) -> bool:
        """Whether services with these numbers of GPUs fit together."""
        gpus = list(sizes)
        return len(gpus) <= (self.slots or len(gpus)) and sum(gpus) <= (self.gpus or sum(gpus))


@dataclass(frozen=True)
class WaitingClaim:
    id: int
    submission_id: str
    purpose: str
    service: str
    gpus: int
    developer: str
    since: datetime


@dataclass(frozen=True)
class Occupancy:
    """A snapshot of all that parking needs from the registry."""

    services: Sequence[KnownService]
    queue: Sequence[WaitingClaim]
    last_turn_at: datetime | None
    """When a deploy last got a slot."""
    being_scored: frozenset[str]
    in_channels: frozenset[str]


class Moves(NamedTuple):
    """The services to park and to wake, each by name, with the reason."""

    park: Mapping[str, str]
    wake: Mapping[str, str]
    shut_out: Sequence[str] = ()
    """Those that are waited for, and cannot fit beside the pinned models."""


class Slots(Repository):
    def ask(self, ticket: Ticket, purpose: Purpose, room: Room) -> int | None:
        """Claim room for the run's service. Returns its place in the queue, or None once it has it.

        Nobody overtakes: a claim is granted when there is room for it and for all before it, so a
        large one is not starved by small ones. A service that has a slot takes any number of users.
        """
        with self._database.writing() as connection:
            own = current(connection, ticket, purpose)
            if own.state == "granted":
                return None
            connection.execute(references.update().filter_by(id=own.id).values(last_asked_at=now()))
            line = {each.service: each.gpus for each in queue(connection)}
            if own.service in line:
                place = list(line).index(own.service) + 1
                if not room.holds((_held(connection) | dict([*line.items()][:place])).values()):
                    return place
            grant(connection, own)
            return None

    def gpus_in_use(self) -> int:
        with self._database.reading() as connection:
            return sum(_held(connection).values())

    def occupancy(self) -> Occupancy:
        with self._database.reading() as connection:
            return _occupancy(connection)

    def rearrange(self, choose: Callable[[Occupancy], Moves]) -> Moves:
        """Park and wake what `choose` says, in the transaction that showed it the services."""
        with self._database.writing() as connection:
            moves = choose(_occupancy(connection))
            for name in moves.park:
                change_state(connection, row_of(connection, name), "stopping", wanted_at=None)
            for name in moves.wake:
                begin_epoch(connection, row_of(connection, name))
            return moves


def queue(connection: sa.Connection) -> list[WaitingClaim]:
    """Return the claims whose services have no slot, in the order in which they will be granted."""
    developer = submissions.c.developer_uid
    columns = references.c["id", "submission_id", "purpose", "service"]
    asking = (
        sa.select(*columns, services.c.gpus, developer.label("developer"))
        .add_columns(references.c.created_at.label("since"))
        .join_from(references, submissions)
        .join(services)
        .where(references.c.state == "waiting", references.c.last_asked_at > now() - PATIENCE)
        .where(services.c.state.not_in(ACTIVE))
        .order_by(references.c.created_at, references.c.id)
    )
    waiting = [WaitingClaim(**row._asdict()) for row in connection.execute(asking)]
    if not waiting:
        return []
    turns = sa.select(developer, sa.func.max(submissions.c.last_turn_at)).group_by(developer)
    turns = turns.where(developer.in_({each.developer for each in waiting}))
    return in_turn(waiting, {name: at.timestamp() for name, at in connection.execute(turns) if at})


def in_turn(waiting: Sequence[WaitingClaim], last_turn: Mapping[str, float]) -> list[WaitingClaim]:
    """Order the claims fairly: each developer's first, then each one's second, and so on.

    Whoever was served longest ago leads each round. Profilers come after every deploy.
    """
    rounds, counted = {}, Counter[str]()
    for claim in waiting:
        rounds[claim] = counted[claim.developer] if claim.purpose == "chat" else len(waiting)
        counted[claim.developer] += claim.purpose == "chat"
    return sorted(waiting, key=lambda c: (rounds[c], last_turn.get(c.developer, 0.0)))


def _held(connection: sa.Connection) -> dict[str, int]:
    """Return the GPUs of each service that has a slot."""
    held = sa.select(services.c.name, services.c.gpus).where(services.c.state != "stopped")
    return {row.name: row.gpus for row in connection.execute(held)}


def _occupancy(connection: sa.Connection) -> Occupancy:
    scoring = sa.select(follow_ups.c.submission_id).filter_by(flow="evaluate", state="running")
    return Occupancy(
        read_services(connection),
        queue(connection),
        connection.scalar(sa.select(sa.func.max(submissions.c.last_turn_at))),
        frozenset(connection.scalars(scoring)),
        frozenset(memberships(connection)),
    )
