"""One table for stages' results, the time of each status, and a mark for the events sent."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_EVENT_BACKLOG = timedelta(minutes=15)


def upgrade() -> None:
    _gather_results()
    with op.batch_alter_table("submissions") as table:
        table.drop_column("stress")
        table.drop_column("placement")
        table.add_column(sa.Column("status_since", sa.DateTime()))
    _date_statuses()
    _mark_old_events_as_sent()


def _gather_results() -> None:
    op.create_table(
        "results",
        sa.Column("submission_id", sa.String(), nullable=False),
        sa.Column("field", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("flow", sa.String(), nullable=False),
        sa.Column("value", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("submission_id", "field", "key", name="pk_results"),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.id"], name="fk_results_submission_id"
        ),
    )
    for rows in (
        "id, 'stress', '', 'deploy', stress FROM submissions WHERE stress IS NOT NULL",
        "id, 'placement', '', 'deploy', placement FROM submissions WHERE placement IS NOT NULL",
        "submission_id, 'scores', name, flow, value FROM measurements WHERE flow = 'evaluate'",
        "submission_id, 'profile', '', flow, value FROM measurements WHERE flow = 'profile'",
    ):
        op.execute(f"INSERT INTO results (submission_id, field, key, flow, value) SELECT {rows}")
    op.drop_table("measurements")


def _date_statuses() -> None:
    """Date each status by its last change, but not before the grace period that 0003 began."""
    op.execute(
        "UPDATE submissions SET status_since = "
        "(SELECT max(timestamp) FROM status_changes WHERE submission_id = submissions.id)"
    )
    grace_from = op.get_bind().scalar(sa.text("SELECT value FROM facts WHERE name = 'grace_from'"))
    if grace_from:
        later = "UPDATE submissions SET status_since = :moment WHERE status_since < :moment"
        op.execute(_at(datetime.fromisoformat(grace_from), later))
        op.execute("DELETE FROM facts WHERE name = 'grace_from'")


def _mark_old_events_as_sent() -> None:
    """Mark all but the latest changes as sent, so that an upgrade notifies nobody of the past."""
    if op.get_bind().scalar(sa.text("SELECT value FROM facts WHERE name = 'announced'")) is None:
        mark = (
            "INSERT INTO facts (name, value) SELECT 'announced', CAST(coalesce(max(id), 0) AS TEXT)"
            " FROM status_changes WHERE timestamp <= :moment"
        )
        op.execute(_at(datetime.now(UTC) - _EVENT_BACKLOG, mark))


def _at(moment: datetime, statement: str) -> sa.TextClause:
    stored = moment.astimezone(UTC).replace(tzinfo=None)
    return sa.text(statement).bindparams(sa.bindparam("moment", stored, sa.DateTime()))
