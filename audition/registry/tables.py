"""The registry's tables, but for those in `access_tables.py`.

A change here needs a migration; a test compares the two.
"""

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
    """Text with NUL and lone surrogates escaped, since a database would refuse them."""

    impl = sa.String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def now() -> datetime:
    return datetime.now(UTC)


def _keyed_by_submission(name: str, *columns: sa.Column[Any]) -> sa.Table:
    """Define a table whose primary key starts with a submission's id."""
    return sa.Table(name, metadata, _submission_id(primary_key=True), *columns)


def _history_of_submission(name: str, *columns: sa.Column[Any]) -> sa.Table:
    """Define a table of numbered rows, each of which belongs to a submission."""
    number = sa.Column("id", sa.Integer, primary_key=True)
    return sa.Table(name, metadata, number, _submission_id(index=True), *columns)


def _submission_id(**options: Any) -> sa.Column[str]:
    owner = sa.ForeignKey("submissions.id")
    return sa.Column("submission_id", Text, owner, nullable=False, **options)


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
    # The grace period before a teardown runs from here.
    sa.Column("status_since", Moment),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("flow_run_id", Text, index=True),
    sa.Column("submitted", Json, nullable=False),
    # Whether it came through the gateway. If so, it is never read with the operator's Hub token.
    sa.Column("remote", sa.Boolean, nullable=False, server_default=sa.false()),
    # Preflight's findings, which a redeploy keeps. `fitted` has the token budgets filled in.
    sa.Column("fitted", Json),
    sa.Column("commits", Json),
    sa.Column("notes", Json),
    sa.Column("quantized_share", sa.Float),
    sa.Column("footprint", Json),
    sa.Column("endpoint", Text),
    sa.Column("error", Json),
    # The public name of a submission from a private repo. Its owner and admins see the id.
    sa.Column("alias", Text),
    # Who deactivated it: `owner`, `operator` or `schedule`.
    sa.Column("stopped_by", Text),
    # Whether all of its repos are public. Only then may it share a service with other developers.
    sa.Column("is_public", sa.Boolean, nullable=False, server_default=sa.false()),
    # Without the time since its services last started, which their references have.
    sa.Column("gpu_seconds", sa.Float, nullable=False, server_default="0"),
    # When a deploy of it last started a service, which was its developer's turn in the queue.
    sa.Column("last_turn_at", Moment),
    sa.UniqueConstraint("slug", "version"),
)

status_changes = _history_of_submission(
    "status_changes",
    sa.Column("status", Text, nullable=False),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("actor", Text, nullable=False),
    sa.Column("reason", Text, nullable=False),
)

stages = _keyed_by_submission(
    "stages",
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("started_at", Moment, nullable=False),
    sa.Column("state", Text, nullable=False),
    sa.Column("seconds", sa.Float, nullable=False, default=0.0),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("cached", sa.Boolean, nullable=False, default=False),
    sa.Column("done", sa.BigInteger),
    sa.Column("total", sa.BigInteger),
)

log_entries = _history_of_submission(
    "log_entries",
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

references = _keyed_by_submission(
    "artifact_references",
    sa.Column("role", Text, primary_key=True),
    sa.Column("key", Text, sa.ForeignKey("artifacts.key"), nullable=False, index=True),
    # Each submission has its own recipe, since it builds from its own repo with its own token.
    sa.Column("recipe", Json, nullable=False),
    sa.Column("error", Json),
)

# A row stays after its last reference has gone, so that no epoch is ever given twice.
services = sa.Table(
    "services",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("key", Text, nullable=False, unique=True),
    sa.Column("purpose", Text, nullable=False),
    sa.Column("installation", Text, nullable=False),
    sa.Column("engine", Json, nullable=False),
    # Where its list of variants is written, as for an artifact.
    sa.Column("store", Json, nullable=False),
    sa.Column("gpus", sa.Integer, nullable=False),
    sa.Column("state", Text, nullable=False, index=True),
    sa.Column("since", Moment, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    # Whether the runtime has been asked for this epoch.
    sa.Column("is_created", sa.Boolean, nullable=False),
    # It rises whenever its list of variants changes.
    sa.Column("edition", sa.Integer, nullable=False),
    # What parking goes by: its last load, the first chat that found it parked, and its last users.
    sa.Column("ready_at", Moment),
    sa.Column("load_seconds", sa.Float),
    sa.Column("wanted_at", Moment),
    sa.Column("used_at", Moment),
    sa.Column("chatted_at", Moment),
)

service_references = _history_of_submission(
    "service_references",
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("purpose", Text, nullable=False),
    sa.Column("service", Text, sa.ForeignKey("services.name"), nullable=False, index=True),
    # `waiting`, `granted` or `leaving`.
    sa.Column("state", Text, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("last_asked_at", Moment, nullable=False),
    # From when the service's GPUs are still to be added to the submission's `gpu_seconds`.
    sa.Column("held_since", Moment),
    # The lease on the service for a stress check.
    sa.Column("checks_until", Moment),
)

facts = sa.Table(
    "facts",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("value", Text, nullable=False),
)

# The latest run of each flow. Only that run may write the flow's results.
follow_ups = _keyed_by_submission(
    "follow_ups",
    sa.Column("flow", Text, primary_key=True),
    sa.Column("flow_run_id", Text, nullable=False),
    sa.Column("state", Text, nullable=False),
    sa.Column("changed_at", Moment, nullable=False),
    sa.Column("progress", Text),
    sa.Column("error", Json),
)

# Each row is the value of a field of `Record`, as a stage stored it.
results = _keyed_by_submission(
    "results",
    sa.Column("field", Text, primary_key=True),
    # The entry's key, if the field is a mapping such as `scores`. Otherwise it is empty.
    sa.Column("key", Text, primary_key=True),
    # The flow that stored it: `deploy`, or a follow-up.
    sa.Column("flow", Text, nullable=False),
    sa.Column("value", Json, nullable=False),
)

replies = _keyed_by_submission(
    "replies",
    sa.Column("topic", Text, primary_key=True),
    sa.Column("conversation", Text, primary_key=True),
    sa.Column("bot_name", Text, nullable=False),
    sa.Column("message", Text, nullable=False),
    sa.Column("reply", Text, nullable=False),
    # A hash of the judge and the rubric. With it and no `passed`, the verdict could not be read.
    sa.Column("judged_by", Text),
    sa.Column("passed", sa.Boolean),
    sa.Column("rating", sa.Float),
    sa.Column("reason", Text),
)

# This holds all that a user said or was told, so a row is deleted after the retention period.
battles = sa.Table(
    "battles",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("created_at", Moment, nullable=False, index=True),
    sa.Column("key_id", Text, nullable=False),
    sa.Column("user_id", Text, nullable=False),
    sa.Column("model_a", Text, nullable=False),
    sa.Column("model_b", Text, nullable=False),
    # JSON gives back any text as it was, NUL included.
    sa.Column("request", Json, nullable=False),
    sa.Column("replies", Json, nullable=False),
)

# A vote outlives its battle.
votes = sa.Table(
    "votes",
    metadata,
    sa.Column("battle_id", Text, primary_key=True),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("key_id", Text, nullable=False),
    sa.Column("model_a", Text, nullable=False),
    sa.Column("model_b", Text, nullable=False),
    sa.Column("winner", Text, nullable=False),
    # Its place in the order of casting.
    sa.Column("number", sa.BigInteger, nullable=False, index=True, unique=True),
    # A pseudonym, or one of `voters.Nameless`.
    sa.Column("voter", sa.BigInteger, nullable=False, index=True),
    # Both replies' `ReplyStyle`, as eight little-endian 16-bit counts.
    sa.Column("style", sa.LargeBinary, nullable=False),
    sa.Index("ix_votes_model_a", "model_a", "number"),
    sa.Index("ix_votes_model_b", "model_b", "number"),
)

voided_voters = sa.Table(
    "voided_voters",
    metadata,
    sa.Column("voter", sa.BigInteger, primary_key=True, autoincrement=False),
)

# It has one row, which `vote_sums.py` describes.
vote_sums = sa.Table(
    "vote_sums",
    metadata,
    sa.Column("edition", sa.BigInteger, nullable=False),
    sa.Column("last_vote", sa.BigInteger),
    sa.Column("pair_sums", sa.LargeBinary),
    sa.Column("estimates", Json),
)

# A file's votes are one value, so an import of any size is one short write.
vote_imports = sa.Table(
    "vote_imports",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("file_name", Text, nullable=False),
    sa.Column("votes", sa.BigInteger, nullable=False),
    # The file's fingerprints, which only an import with no row in `imported_votes` has.
    sa.Column("in_order", Text),
    sa.Column("in_any_order", Text),
    sa.Column("models", Json, nullable=False),
    sa.Column("tallies", sa.LargeBinary, nullable=False),
    # The ids of the fingerprinted imports whose files this one begins with.
    sa.Column("includes", Json, nullable=False, server_default="[]"),
    # The row stays, so that its id is never given again.
    sa.Column("unimported_at", Moment),
)

# An import's single votes. They are apart from its sums, which are read more often.
imported_votes = sa.Table(
    "imported_votes",
    metadata,
    sa.Column("import_id", sa.Integer, sa.ForeignKey("vote_imports.id"), primary_key=True),
    sa.Column("held", sa.LargeBinary, nullable=False),
    sa.Column("owned", sa.LargeBinary, nullable=False),
)

decisions = _history_of_submission(
    "decisions",
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("flow_run_id", Text, nullable=False, index=True),
    sa.Column("action", Text, nullable=False),
    sa.Column("reason", Text, nullable=False),
    sa.Column("evidence", Json, nullable=False),
    # It is null while the service may still be running, so that a later run takes it up.
    sa.Column("finished_at", Moment),
)

channels = sa.Table(
    "channels",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("lineup", Json, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("changed_at", Moment, nullable=False),
    # For each champion that it has had, the models that have challenged it, in order.
    sa.Column("challengers", Json, nullable=False),
    # The champions that were rolled back. They are not promoted again.
    sa.Column("barred", Json, nullable=False),
)

channel_changes = sa.Table(
    "channel_changes",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("channel", Text, nullable=False, index=True),
    sa.Column("kind", Text, nullable=False),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("actor", Text, nullable=False),
    sa.Column("reason", Text, nullable=False),
    sa.Column("lineup", Json),
    sa.Column("evidence", Json),
    sa.Column("is_announced", sa.Boolean, nullable=False),
)

# Each is one member's try at one request. A row is deleted after the retention period.
channel_replies = sa.Table(
    "channel_replies",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("channel", Text, nullable=False),
    sa.Column("created_at", Moment, nullable=False, index=True),
    sa.Column("submission_id", Text, nullable=False),
    sa.Column("key_id", Text, nullable=False),
    sa.Column("voter", sa.BigInteger, nullable=False, index=True),
    # Null for a try that failed, and for a reply that its user cut short.
    sa.Column("seconds", sa.Float),
    sa.Column("error", Text),
    # Whether the error counts towards a rollback.
    sa.Column("is_fault", sa.Boolean, nullable=False),
    # Only where the channel keeps chats: the request, a hash of it, and the reply.
    sa.Column("request", Json),
    sa.Column("conversation", Text),
    sa.Column("text", Json),
    sa.Index("ix_channel_replies_channel", "channel", "created_at"),
)

feedback = sa.Table(
    "feedback",
    metadata,
    sa.Column(
        "reply_id", Text, sa.ForeignKey("channel_replies.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("kind", Text, primary_key=True),
    # An edit's text, if the chat is kept.
    sa.Column("text", Json),
)

house_rewards = sa.Table(
    "house_rewards",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("location", Text, nullable=False),
    sa.Column("commits", Json, nullable=False),
    sa.Column("timestamp", Moment, nullable=False),
    # The row stays, so that its version is never given again.
    sa.Column("deleted_at", Moment),
)
