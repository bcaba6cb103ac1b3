"""Status changes that have not been sent as events yet, whoever made them.

Writers take turns, so the changes' ids are in the order of their commits, and one id marks how far
the sending has come.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from audition.registry.database import Database
from audition.registry.tables import facts, now, status_changes, submissions

_AT_ONCE = 200
# The first time, so that an upgrade does not notify everyone of the past.
_BACKLOG = timedelta(minutes=15)
_MARK = facts.c.name == "announced"


def announce(database: Database, send: Callable[[Sequence[sa.Row[Any]]], None]) -> None:
    """Each change is sent at least once, and more often only if a sender dies or two race."""
    while changes := _unsent(database):
        send(changes)
        with database.writing() as connection:
            furthest = max(changes[-1].id, _mark(connection) or 0)
            connection.execute(facts.delete().where(_MARK))
            connection.execute(facts.insert().values(name="announced", value=str(furthest)))


def _unsent(database: Database) -> Sequence[sa.Row[Any]]:
    changes = status_changes.c
    query = sa.select(status_changes, submissions.c.developer_uid, submissions.c.error)
    with database.reading() as connection:
        mark = _mark(connection)
        new = changes.timestamp > now() - _BACKLOG if mark is None else changes.id > mark
        query = query.join(submissions).where(new).order_by(changes.id).limit(_AT_ONCE)
        return connection.execute(query).all()


def _mark(connection: sa.Connection) -> int | None:
    value = connection.scalar(sa.select(facts.c.value).where(_MARK))
    return None if value is None else int(value)
