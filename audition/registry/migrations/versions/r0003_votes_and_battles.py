"""Battles, votes and their tallies, imports, and decisions to retire."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "battles",
        *_required(sa.String(), "id", "key_id", "user_id", "model_a", "model_b"),
        *_required(sa.DateTime(), "created_at"),
        *_required(sa.JSON(), "request", "replies"),
        sa.PrimaryKeyConstraint("id", name="pk_battles"),
    )
    op.create_index("ix_battles_created_at", "battles", ["created_at"])
    op.create_table(
        "votes",
        *_required(sa.String(), "battle_id", "key_id", "model_a", "model_b", "winner"),
        *_required(sa.DateTime(), "timestamp"),
        sa.PrimaryKeyConstraint("battle_id", name="pk_votes"),
    )
    op.create_table(
        "tallies",
        *_required(sa.String(), "model_a", "model_b", "winner"),
        *_required(sa.BigInteger(), "votes"),
        sa.PrimaryKeyConstraint("model_a", "model_b", "winner", name="pk_tallies"),
    )
    op.create_table(
        "vote_imports",
        *_required(sa.Integer(), "id"),
        *_required(sa.DateTime(), "timestamp"),
        *_required(sa.String(), "file_name", "in_order", "in_any_order"),
        *_required(sa.BigInteger(), "votes"),
        *_required(sa.JSON(), "models"),
        *_required(sa.LargeBinary(), "tallies"),
        sa.PrimaryKeyConstraint("id", name="pk_vote_imports"),
    )
    op.create_table(
        "decisions",
        *_required(sa.Integer(), "id"),
        *_required(sa.String(), "submission_id", "flow_run_id", "action", "reason"),
        *_required(sa.DateTime(), "timestamp"),
        *_required(sa.JSON(), "evidence"),
        sa.Column("finished_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_decisions"),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.id"], name="fk_decisions_submission_id"
        ),
    )
    for column in ("submission_id", "flow_run_id"):
        op.create_index(f"ix_decisions_{column}", "decisions", [column])
    _start_the_grace_period()


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _start_the_grace_period() -> None:
    """A teardown is final, so models that were left inactive before now get the whole period."""
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM submissions")):
        facts = sa.table("facts", sa.column("name"), sa.column("value"))
        op.execute(facts.insert().values(name="grace_from", value=datetime.now(UTC).isoformat()))
