"""The registry's tables. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite would hand it back without its zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


def now() -> datetime:
    return datetime.now(UTC)


def _of_submission(*, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column(
        "submission_id",
        sa.String,
        sa.ForeignKey("submissions.id"),
        nullable=False,
        primary_key=primary_key,
        index=not primary_key,
    )


_Json = sa.JSON(none_as_null=True)

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("slug", sa.String, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("idempotency_key", sa.String, unique=True),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("developer_uid", sa.String, nullable=False, index=True),
    sa.Column("status", sa.String, nullable=False, index=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("flow_run_id", sa.String, index=True),
    sa.Column("submitted", _Json, nullable=False),
    # From preflight: the submission with its budgets fitted, and what was pinned and noticed.
    sa.Column("fitted", _Json),
    sa.Column("commits", _Json),
    sa.Column("notes", _Json),
    sa.Column("quantized_share", sa.Float),
    sa.Column("endpoint", sa.String),
    sa.Column("stress", _Json),
    sa.Column("error", _Json),
    sa.UniqueConstraint("slug", "version"),
)

status_changes = sa.Table(
    "status_changes",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _of_submission(),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("actor", sa.String, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
)

stages = sa.Table(
    "stages",
    metadata,
    _of_submission(primary_key=True),
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("started_at", Moment, nullable=False),
    sa.Column("state", sa.String, nullable=False),
    sa.Column("seconds", sa.Float, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("cached", sa.Boolean, nullable=False),
    sa.Column("done", sa.BigInteger),
    sa.Column("total", sa.BigInteger),
)

log_entries = sa.Table(
    "log_entries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _of_submission(),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("level", sa.String, nullable=False),
    sa.Column("stage", sa.String),
    sa.Column("message", sa.Text, nullable=False),
)

artifacts = sa.Table(
    "artifacts",
    metadata,
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("state", sa.String, nullable=False),
    sa.Column("build_id", sa.String),
    # The lease: the submission whose deploy is building it, in which epoch, and until when.
    sa.Column("builder", sa.String),
    sa.Column("builder_epoch", sa.Integer),
    sa.Column("lease_expires_at", Moment),
    sa.Column("uri", sa.String),
    sa.Column("size", sa.BigInteger),
    sa.Column("quality", _Json),
)

references = sa.Table(
    "artifact_references",
    metadata,
    _of_submission(primary_key=True),
    sa.Column("role", sa.String, primary_key=True),
    sa.Column("key", sa.String, sa.ForeignKey("artifacts.key"), nullable=False, index=True),
    # Here and not on the artifact: each submission builds from its own repo, with its own token.
    sa.Column("recipe", _Json, nullable=False),
    sa.Column("error", _Json),
)
