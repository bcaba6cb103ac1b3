"""Sends each change of status as an event, whoever made it.

Writers take turns, so the changes' ids are in the order of their commits, and one id marks how far
the sending has come.
"""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from audition.registry.database import Database
from audition.registry.tables import facts, status_changes, submissions

_AT_ONCE = 200
_MARK = facts.c.name == "announced"
_LAST_SENT = sa.select(sa.cast(facts.c.value, sa.Integer)).where(_MARK)


def announce(database: Database, send: Callable[[Sequence[sa.Row[Any]]], None]) -> None:
    """Send the unsent changes in order. One is sent twice only if a sender dies or two race."""
    unsent = (
        sa.select(status_changes, submissions.c.developer_uid, submissions.c.error)
        .join(submissions)
        .where(status_changes.c.id > _LAST_SENT.scalar_subquery())
        .order_by(status_changes.c.id)
        .limit(_AT_ONCE)
    )
    while changes := database.rows(unsent):
        send(changes)
        with database.writing() as connection:
            furthest = max(changes[-1].id, connection.execute(_LAST_SENT).scalar_one())
            connection.execute(facts.update().where(_MARK).values(value=str(furthest)))
