"""Indexes of each model's votes, and sums of the votes that are kept by pair of models."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_index("ix_votes_model_a", "votes", ["model_a", "number"])
    op.create_index("ix_votes_model_b", "votes", ["model_b", "number"])
    # The next rating makes the sums again, from the votes. The estimates stay, for pairing.
    # The column has a new name, so that a gateway of the last release cannot put its format there.
    with op.batch_alter_table("vote_sums") as table:
        table.drop_column("sums")
        table.add_column(sa.Column("pair_sums", sa.LargeBinary()))
    op.execute("UPDATE vote_sums SET last_vote = NULL")
