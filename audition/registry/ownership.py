"""Limits a developer to their own submissions, and to their quota of active ones."""

import sqlalchemy as sa

from audition.base.errors import RefusedError, listed
from audition.inputs.fields import nearest
from audition.records import Status
from audition.registry.database import Database
from audition.registry.tables import submissions


def refuse_unless_owned(database: Database, submission_id: str, developer: str) -> None:
    """Refuse another developer's submission as if it did not exist."""
    with database.reading() as connection:
        if not connection.scalar(_ids(developer).where(submissions.c.id == submission_id)):
            raise not_found(connection, submission_id, developer)


def not_found(
    connection: sa.Connection | None, submission_id: str, developer: str | None = None
) -> RefusedError:
    known = connection.scalars(_ids(developer)).all() if connection else []
    guess = nearest(submission_id[:100], known)
    return RefusedError(
        "submission_not_found",
        f"There is no submission {submission_id!r:.100}.",
        f"Did you mean {guess}?" if guess else "`audition list` shows the ids.",
    )


def refuse_over_quota(
    connection: sa.Connection, developer: str, most: int | None, adding: int = 1
) -> None:
    """Refuse a developer who would have more than `most` active models.

    Call it in the transaction that adds one, so that two cannot both take the last place.
    """
    if most is None:
        return
    query = _ids(developer).where(submissions.c.status.in_((Status.PENDING, Status.DEPLOYED)))
    active = connection.scalars(query).all()
    if len(active) + adding > most:
        ways = {"Sweep fewer values": adding > 1, "Deactivate or tear down one": bool(active)}
        own_ways = "".join(f"{way}. " for way, applies in ways.items() if applies)
        raise RefusedError(
            "too_many_models",
            f"{developer} may have {most} pending or deployed, and has {listed(active) or 'none'}."
            + (f" The sweep would add {adding}." if adding > 1 else ""),
            f"{own_ways}The operator can raise max_active_models.",
        )


def _ids(developer: str | None) -> sa.Select[str]:
    query = sa.select(submissions.c.id).order_by(submissions.c.created_at)
    return query if developer is None else query.where(submissions.c.developer_uid == developer)
