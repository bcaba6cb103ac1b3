"""The tables of who may use the gateway. A change here needs a migration, as in `tables.py`."""

import sqlalchemy as sa

from audition.registry.tables import Moment, Text, metadata

invites = sa.Table(
    "invites",
    metadata,
    sa.Column("invite_id", Text, primary_key=True),
    sa.Column("digest", Text, nullable=False, unique=True),
    sa.Column("name", Text, nullable=False),
    sa.Column("max_guests", sa.Integer, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("expires_at", Moment, nullable=False),
    sa.Column("revoked_at", Moment),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("key_id", Text, primary_key=True),
    sa.Column("digest", Text, nullable=False, unique=True),
    sa.Column("name", Text, nullable=False),
    sa.Column("role", Text, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("revoked_at", Moment),
    # Only a guest has one. A guest's `digest` is of the cookie by which a browser is remembered.
    sa.Column("invite_id", Text, sa.ForeignKey("invites.invite_id"), index=True),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", Text, primary_key=True),
    sa.Column("key_id", Text, sa.ForeignKey("api_keys.key_id"), nullable=False),
    sa.Column("expires_at", Moment, nullable=False, index=True),
)
