"""Submissions with their history, stages and log; artifacts; GPU claims; facts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "submissions",
        *_required(id=sa.String(), slug=sa.String(), version=sa.Integer()),
        *_required(created_at=sa.DateTime(), developer_uid=sa.String(), status=sa.String()),
        *_required(epoch=sa.Integer(), submitted=sa.JSON()),
        *_optional(idempotency_key=sa.String(), flow_run_id=sa.String(), fitted=sa.JSON()),
        *_optional(commits=sa.JSON(), notes=sa.JSON(), quantized_share=sa.Float()),
        *_optional(endpoint=sa.String(), stress=sa.JSON(), error=sa.JSON()),
        *_optional(footprint=sa.JSON(), placement=sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="pk_submissions"),
        sa.UniqueConstraint("idempotency_key", name="uq_submissions_idempotency_key"),
        sa.UniqueConstraint("slug", "version", name="uq_submissions_slug"),
    )
    op.create_table(
        "artifacts",
        *_required(key=sa.String(), state=sa.String()),
        *_optional(build_id=sa.String(), builder=sa.String(), builder_epoch=sa.Integer()),
        *_optional(lease_expires_at=sa.DateTime(), uri=sa.String(), size=sa.BigInteger()),
        *_optional(quality=sa.JSON()),
        sa.PrimaryKeyConstraint("key", name="pk_artifacts"),
    )
    _of_submission(
        "status_changes",
        ["id"],
        *_required(id=sa.Integer(), status=sa.String(), timestamp=sa.DateTime()),
        *_required(actor=sa.String(), reason=sa.String()),
    )
    _of_submission(
        "stages",
        ["submission_id", "epoch", "name"],
        *_required(epoch=sa.Integer(), name=sa.String(), started_at=sa.DateTime()),
        *_required(state=sa.String(), seconds=sa.Float(), attempts=sa.Integer()),
        *_required(cached=sa.Boolean()),
        *_optional(done=sa.BigInteger(), total=sa.BigInteger()),
    )
    _of_submission(
        "log_entries",
        ["id"],
        *_required(
            id=sa.Integer(), timestamp=sa.DateTime(), level=sa.String(), message=sa.String()
        ),
        *_optional(stage=sa.String()),
    )
    _of_submission(
        "artifact_references",
        ["submission_id", "role"],
        *_required(role=sa.String(), key=sa.String(), recipe=sa.JSON()),
        *_optional(error=sa.JSON()),
        sa.ForeignKeyConstraint(["key"], ["artifacts.key"], name="fk_artifact_references_key"),
    )
    _of_submission(
        "gpu_claims",
        ["id"],
        *_required(id=sa.Integer(), epoch=sa.Integer(), purpose=sa.String(), gpus=sa.Integer()),
        *_required(last_asked_at=sa.DateTime()),
        *_optional(granted_at=sa.DateTime(), released_at=sa.DateTime()),
    )
    op.create_table(
        "facts",
        *_required(name=sa.String(), value=sa.String()),
        sa.PrimaryKeyConstraint("name", name="pk_facts"),
    )
    for table, column in (
        ("submissions", "developer_uid"),
        ("submissions", "status"),
        ("submissions", "flow_run_id"),
        ("status_changes", "submission_id"),
        ("log_entries", "submission_id"),
        ("artifact_references", "key"),
        ("gpu_claims", "submission_id"),
        ("gpu_claims", "released_at"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])


def _of_submission(table: str, key: list[str], *items: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        *_required(submission_id=sa.String()),
        *items,
        sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.id"], name=f"fk_{table}_submission_id"
        ),
    )


def _required(**types: sa.types.TypeEngine[Any]) -> list[sa.schema.SchemaItem]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: sa.types.TypeEngine[Any]) -> list[sa.schema.SchemaItem]:
    return [sa.Column(name, kind) for name, kind in types.items()]
