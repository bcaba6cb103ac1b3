"""Follow-up runs, their scores and profiles, and the replies that were judged."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _of_submission(
        "follow_ups",
        ["flow"],
        sa.Column("flow_run_id", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("progress", sa.String()),
        sa.Column("error", sa.JSON()),
    )
    _of_submission("measurements", ["flow", "name"], sa.Column("value", sa.JSON(), nullable=False))
    _of_submission(
        "replies",
        ["topic", "conversation"],
        sa.Column("bot_name", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("reply", sa.String(), nullable=False),
        sa.Column("judged_by", sa.String()),
        sa.Column("passed", sa.Boolean()),
        sa.Column("rating", sa.Float()),
        sa.Column("reason", sa.String()),
    )


def _of_submission(table: str, key: list[str], *columns: sa.Column[Any]) -> None:
    key = ["submission_id", *key]
    op.create_table(
        table,
        *(sa.Column(name, sa.String(), nullable=False) for name in key),
        *columns,
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.id"], name=f"fk_{table}_submission_id"
        ),
    )
