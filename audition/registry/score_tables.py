"""The tables of what follows a deploy."""

import sqlalchemy as sa

from audition.registry.tables import Json, Moment, Text, metadata, of_submission

# The latest run of each flow. Only that run may write the flow's results.
follow_ups = sa.Table(
    "follow_ups",
    metadata,
    of_submission(primary_key=True),
    sa.Column("flow", Text, primary_key=True),
    sa.Column("flow_run_id", Text, nullable=False),
    sa.Column("state", Text, nullable=False),
    sa.Column("changed_at", Moment, nullable=False),
    sa.Column("progress", Text),
    sa.Column("error", Json),
)

# A score for each topic, and the profile.
measurements = sa.Table(
    "measurements",
    metadata,
    of_submission(primary_key=True),
    sa.Column("flow", Text, primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("value", Json, nullable=False),
)

replies = sa.Table(
    "replies",
    metadata,
    of_submission(primary_key=True),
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
