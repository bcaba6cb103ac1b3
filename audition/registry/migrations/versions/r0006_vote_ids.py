"""The votes that each import holds."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    with op.batch_alter_table("vote_imports") as table:
        table.alter_column("in_order", nullable=True)
        table.alter_column("in_any_order", nullable=True)
        table.add_column(sa.Column("includes", sa.JSON(), nullable=False, server_default="[]"))
        table.add_column(sa.Column("unimported_at", sa.DateTime()))
    op.create_table(
        "imported_votes",
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("held", sa.LargeBinary(), nullable=False),
        sa.Column("owned", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("import_id", name="pk_imported_votes"),
        sa.ForeignKeyConstraint(
            ["import_id"], ["vote_imports.id"], name="fk_imported_votes_import_id"
        ),
    )
    _link_grown_files()


def _link_grown_files() -> None:
    """A grown file has only the sums of its new rows, so record which imports have the rest."""
    imports = sa.table(
        "vote_imports",
        sa.column("id"),
        sa.column("votes"),
        sa.column("models", sa.JSON()),
        sa.column("tallies", sa.LargeBinary()),
        sa.column("includes", sa.JSON()),
    )
    connection = op.get_bind()
    rows = connection.execute(imports.select().order_by(imports.c.id)).all()
    includes: dict[int, list[int]] = {}
    for place, row in enumerate(rows):
        if base := _grown_from(row, rows[:place]):
            includes[row.id] = [*includes.get(base.id, ()), base.id]
            this = imports.update().where(imports.c.id == row.id)
            connection.execute(this.values(includes=includes[row.id]))


def _grown_from(row: sa.Row[Any], earlier: Sequence[sa.Row[Any]]) -> sa.Row[Any] | None:
    """The earlier file that accounts for the rows which this import did not count.

    Which one it was is not stored. The only other rows that went uncounted are a model's battles
    against itself, so the file is as long as the uncounted rows, or a little shorter.
    """
    sums = struct.iter_unpack("<4I", zlib.decompress(row.tallies))
    uncounted = row.votes - sum(votes for *_, votes in sums)
    models = set(row.models)
    fitting = [
        each
        for each in earlier
        if each.votes == uncounted
        or (uncounted / 2 < each.votes < uncounted and models.intersection(each.models))
    ]
    return max(
        fitting, key=lambda each: (each.votes, len(models.intersection(each.models))), default=None
    )
