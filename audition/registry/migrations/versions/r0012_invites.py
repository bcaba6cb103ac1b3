"""Invites, and the invite that each guest's key came from."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "invites",
        sa.Column("invite_id", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("max_guests", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("revoked_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("invite_id", name="pk_invites"),
        sa.UniqueConstraint("digest", name="uq_invites_digest"),
    )
    with op.batch_alter_table("api_keys") as table:
        table.add_column(sa.Column("invite_id", sa.String()))
        table.create_foreign_key("fk_api_keys_invite_id", "invites", ["invite_id"], ["invite_id"])
    op.create_index("ix_api_keys_invite_id", "api_keys", ["invite_id"])
