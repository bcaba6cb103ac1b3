"""Says which submissions answer for a channel. Nothing may stop those."""

import sqlalchemy as sa

from audition.base.errors import RefusedError
from audition.records.channels import Lineup
from audition.registry.tables import channels


def memberships(connection: sa.Connection) -> dict[str, str]:
    """Return a channel's name for each submission that is a member or a fallback of one."""
    return {
        submission_id: row.name
        for row in connection.execute(sa.select(*channels.c["name", "lineup"]))
        for submission_id in Lineup.model_validate(row.lineup).submission_ids
    }


def refuse_if_member(connection: sa.Connection, submission_id: str) -> None:
    if name := memberships(connection).get(submission_id):
        raise RefusedError(
            "in_channel",
            f"{submission_id} answers for the channel {name}, so it cannot be stopped.",
            f"The operator can take it out first, with `audition channel set {name} ID...`.",
        )
