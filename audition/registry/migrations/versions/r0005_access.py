"""Who may see and restart a submission, and where each artifact lies."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_submissions = sa.table(
    "submissions",
    *map(sa.column, ("id", "status", "epoch", "developer_uid", "alias", "stopped_by")),
    sa.column("remote", sa.Boolean),
    sa.column("submitted", sa.JSON),
)
_changes = sa.table("status_changes", *map(sa.column, ("id", "submission_id", "actor")))
_decisions = sa.table(
    "decisions", sa.column("submission_id"), sa.column("action"), sa.column("evidence", sa.JSON)
)
_artifacts = sa.table(
    "artifacts", *map(sa.column, ("key", "build_id", "uri")), sa.column("store", sa.JSON)
)


def upgrade() -> None:
    op.add_column("submissions", sa.Column("alias", sa.String()))
    op.add_column("submissions", sa.Column("stopped_by", sa.String()))
    op.add_column("artifacts", sa.Column("store", sa.JSON()))
    connection = op.get_bind()
    _hide_private_repos(connection)
    _note_who_deactivated(connection)
    _note_stores(connection)


def _hide_private_repos(connection: sa.Connection) -> None:
    """A submission that names a token is taken to need it."""
    for row in connection.execute(_submissions.select()).all():
        if row.submitted.get("hub_token_block"):
            own = _submissions.update().where(_submissions.c.id == row.id)
            connection.execute(own.values(alias=f"private-{secrets.token_hex(4)}"))


def _note_who_deactivated(connection: sa.Connection) -> None:
    decided = connection.execute(_decisions.select().where(_decisions.c.action == "deactivate"))
    retired = {(each.submission_id, each.evidence["epoch"]) for each in decided}
    changes = connection.execute(_changes.select().order_by(_changes.c.id))
    last_actor = {change.submission_id: change.actor for change in changes}
    inactive = _submissions.select().where(_submissions.c.status == "inactive")
    for row in connection.execute(inactive).all():
        if (row.id, row.epoch) in retired:
            stopped_by = "schedule"
        elif row.remote and last_actor.get(row.id) == row.developer_uid:
            stopped_by = "owner"
        else:
            stopped_by = "operator"
        own = _submissions.update().where(_submissions.c.id == row.id)
        connection.execute(own.values(stopped_by=stopped_by))


def _note_stores(connection: sa.Connection) -> None:
    for row in connection.execute(_artifacts.select().where(_artifacts.c.uri.is_not(None))).all():
        store = {"root": row.uri.removesuffix(f"/{row.key}/{row.build_id}")}
        own = _artifacts.update().where(_artifacts.c.key == row.key)
        connection.execute(own.values(store=store))
