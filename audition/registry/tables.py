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


class Text(sa.TypeDecorator[str]):
    """Text that both databases take. PostgreSQL refuses NUL, and both refuse half a character."""

    impl = sa.String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def now() -> datetime:
    return datetime.now(UTC)


def of_submission(*, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column(
        "submission_id",
        Text,
        sa.ForeignKey("submissions.id"),
        nullable=False,
        primary_key=primary_key,
        index=not primary_key,
    )


Json = sa.JSON(none_as_null=True)

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("slug", Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("idempotency_key", Text, unique=True),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("developer_uid", Text, nullable=False, index=True),
    sa.Column("status", Text, nullable=False, index=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("flow_run_id", Text, index=True),
    sa.Column("submitted", Json, nullable=False),
    # Through the gateway, and so never read with the operator's Hub token.
    sa.Column("remote", sa.Boolean, nullable=False, server_default=sa.false()),
    # From preflight: the submission with its budgets fitted, and what was pinned and noticed.
    sa.Column("fitted", Json),
    sa.Column("commits", Json),
    sa.Column("notes", Json),
    sa.Column("quantized_share", sa.Float),
    sa.Column("footprint", Json),
    sa.Column("placement", Json),
    sa.Column("endpoint", Text),
    sa.Column("stress", Json),
    sa.Column("error", Json),
    # For a private repo: what all but its owner and admins know it as.
    sa.Column("alias", Text),
    # While it is inactive: `owner`, `operator` or `schedule`.
    sa.Column("stopped_by", Text),
    sa.UniqueConstraint("slug", "version"),
)

status_changes = sa.Table(
    "status_changes",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    of_submission(),
    sa.Column("status", Text, nullable=False),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("actor", Text, nullable=False),
    sa.Column("reason", Text, nullable=False),
)

stages = sa.Table(
    "stages",
    metadata,
    of_submission(primary_key=True),
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("started_at", Moment, nullable=False),
    sa.Column("state", Text, nullable=False),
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
    of_submission(),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("level", Text, nullable=False),
    sa.Column("stage", Text),
    sa.Column("message", Text, nullable=False),
)

artifacts = sa.Table(
    "artifacts",
    metadata,
    sa.Column("key", Text, primary_key=True),
    sa.Column("state", Text, nullable=False),
    sa.Column("build_id", Text),
    # The lease: the submission whose deploy is building it, in which epoch, and until when.
    sa.Column("builder", Text),
    sa.Column("builder_epoch", sa.Integer),
    sa.Column("lease_expires_at", Moment),
    sa.Column("uri", Text),
    sa.Column("size", sa.BigInteger),
    sa.Column("quality", Json),
    # Where the build's files are written. The settings may name another store by now.
    sa.Column("store", Json),
)

references = sa.Table(
    "artifact_references",
    metadata,
    of_submission(primary_key=True),
    sa.Column("role", Text, primary_key=True),
    sa.Column("key", Text, sa.ForeignKey("artifacts.key"), nullable=False, index=True),
    # Here and not on the artifact: each submission builds from its own repo, with its own token.
    sa.Column("recipe", Json, nullable=False),
    sa.Column("error", Json),
)

# A row stays after its release: it says when its developer last had a turn.
gpu_claims = sa.Table(
    "gpu_claims",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    of_submission(),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("purpose", Text, nullable=False),
    sa.Column("gpus", sa.Integer, nullable=False),
    sa.Column("last_asked_at", Moment, nullable=False),
    sa.Column("granted_at", Moment),
    sa.Column("released_at", Moment, index=True),
)

facts = sa.Table(
    "facts",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("value", Text, nullable=False),
)
