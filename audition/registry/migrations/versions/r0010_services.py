"""Services, with a reference for each submission, in place of each submission's claims on GPUs."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_claims = sa.table(
    "gpu_claims",
    *map(sa.column, ("submission_id", "purpose", "gpus")),
    sa.column("granted_at", sa.DateTime),
    sa.column("released_at", sa.DateTime),
)
_submissions = sa.table(
    "submissions",
    sa.column("id"),
    sa.column("gpu_seconds", sa.Float),
    sa.column("last_turn_at", sa.DateTime),
)


def upgrade() -> None:
    for column in (
        sa.Column("is_public", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("gpu_seconds", sa.Float(), nullable=False, server_default="0"),
        sa.Column("last_turn_at", sa.DateTime()),
    ):
        op.add_column("submissions", column)
    _sum_up_claims()
    op.drop_table("gpu_claims")
    _create_services()
    _create_references()


def _sum_up_claims() -> None:
    """Keep each submission's GPU time, and its developer's last turn. An open claim ends now."""
    connection, now = op.get_bind(), datetime.now(UTC).replace(tzinfo=None)
    granted = _claims.select().where(_claims.c.granted_at.is_not(None))
    for claim in connection.execute(granted.order_by(_claims.c.granted_at)).all():
        seconds = claim.gpus * ((claim.released_at or now) - claim.granted_at).total_seconds()
        own = _submissions.update().where(_submissions.c.id == claim.submission_id)
        turn = {"last_turn_at": claim.granted_at} if claim.purpose == "chat" else {}
        connection.execute(own.values(gpu_seconds=_submissions.c.gpu_seconds + seconds, **turn))


def _create_services() -> None:
    op.create_table(
        "services",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("purpose", sa.String(), nullable=False),
        sa.Column("installation", sa.String(), nullable=False),
        sa.Column("engine", sa.JSON(), nullable=False),
        sa.Column("store", sa.JSON(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("is_created", sa.Boolean(), nullable=False),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("ready_at", sa.DateTime()),
        sa.Column("load_seconds", sa.Float()),
        sa.Column("wanted_at", sa.DateTime()),
        sa.Column("used_at", sa.DateTime()),
        sa.Column("chatted_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("name", name="pk_services"),
        sa.UniqueConstraint("key", name="uq_services_key"),
    )
    op.create_index("ix_services_state", "services", ["state"])


def _create_references() -> None:
    name = "service_references"
    op.create_table(
        name,
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.String(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("purpose", sa.String(), nullable=False),
        sa.Column("service", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("last_asked_at", sa.DateTime(), nullable=False),
        sa.Column("held_since", sa.DateTime()),
        sa.Column("checks_until", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.id"], name=f"fk_{name}_submission_id"
        ),
        sa.ForeignKeyConstraint(["service"], ["services.name"], name=f"fk_{name}_service"),
    )
    for column in ("submission_id", "service"):
        op.create_index(f"ix_{name}_{column}", name, [column])
