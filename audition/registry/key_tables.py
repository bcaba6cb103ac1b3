"""The tables of the gateway's keys, and of the browsers that have signed in with one."""

import sqlalchemy as sa

from audition.registry.tables import Moment, Text, metadata

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("key_id", Text, primary_key=True),
    sa.Column("digest", Text, nullable=False, unique=True),
    sa.Column("name", Text, nullable=False),
    sa.Column("role", Text, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("revoked_at", Moment),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", Text, primary_key=True),
    sa.Column("key_id", Text, sa.ForeignKey("api_keys.key_id"), nullable=False),
    sa.Column("expires_at", Moment, nullable=False, index=True),
)
