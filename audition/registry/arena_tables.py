"""The tables of battles, votes, and the decisions that come of them."""

import sqlalchemy as sa

from audition.registry.tables import Json, Moment, Text, metadata, of_submission

# All that a user said or was told. A row is deleted after the retention period.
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
)

# The sums of `votes`, which are all that a rating needs.
tallies = sa.Table(
    "tallies",
    metadata,
    sa.Column("model_a", Text, primary_key=True),
    sa.Column("model_b", Text, primary_key=True),
    sa.Column("winner", Text, primary_key=True),
    sa.Column("votes", sa.BigInteger, nullable=False),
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

# Apart from the sums, since only importing and unimporting read it.
imported_votes = sa.Table(
    "imported_votes",
    metadata,
    sa.Column("import_id", sa.Integer, sa.ForeignKey("vote_imports.id"), primary_key=True),
    sa.Column("held", sa.LargeBinary, nullable=False),
    sa.Column("owned", sa.LargeBinary, nullable=False),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    of_submission(),
    sa.Column("timestamp", Moment, nullable=False),
    sa.Column("flow_run_id", Text, nullable=False, index=True),
    sa.Column("action", Text, nullable=False),
    sa.Column("reason", Text, nullable=False),
    sa.Column("evidence", Json, nullable=False),
    # Empty while the service may still be running, so that a later run takes it up.
    sa.Column("finished_at", Moment),
)
