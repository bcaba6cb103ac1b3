"""Channels, their replies and feedback, and named reward models."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    _create_channels()
    _create_replies()
    op.create_table(
        "house_rewards",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("location", sa.String(), nullable=False),
        sa.Column("commits", sa.JSON(), nullable=False),
        sa.Column("timestamp", sa.DateTime(), nullable=False),
        sa.Column("deleted_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("name", "number", name="pk_house_rewards"),
    )


def _create_channels() -> None:
    op.create_table(
        "channels",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("lineup", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("challengers", sa.JSON(), nullable=False),
        sa.Column("barred", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_channels"),
    )
    op.create_table(
        "channel_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("timestamp", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("lineup", sa.JSON()),
        sa.Column("evidence", sa.JSON()),
        sa.Column("is_announced", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_channel_changes"),
    )
    op.create_index("ix_channel_changes_channel", "channel_changes", ["channel"])


def _create_replies() -> None:
    name = "channel_replies"
    op.create_table(
        name,
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("submission_id", sa.String(), nullable=False),
        sa.Column("key_id", sa.String(), nullable=False),
        sa.Column("voter", sa.BigInteger(), nullable=False),
        sa.Column("seconds", sa.Float()),
        sa.Column("error", sa.String()),
        sa.Column("is_fault", sa.Boolean(), nullable=False),
        sa.Column("request", sa.JSON()),
        sa.Column("conversation", sa.String()),
        sa.Column("text", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
    )
    for columns in (["channel", "created_at"], ["created_at"], ["voter"]):
        op.create_index(f"ix_{name}_{columns[0]}", name, columns)
    op.create_table(
        "feedback",
        sa.Column("reply_id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("text", sa.JSON()),
        sa.PrimaryKeyConstraint("reply_id", "kind", name="pk_feedback"),
        sa.ForeignKeyConstraint(
            ["reply_id"], [f"{name}.id"], name="fk_feedback_reply_id", ondelete="CASCADE"
        ),
    )
