"""The stored sums of all votes, which spare a rating from reading each one.

They can always be made again. Any change to the votes, other than a new one cast here, starts a
new *edition*, and drops the sums.
"""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from audition.registry.database import Repository
from audition.registry.tables import vote_sums


class StoredSums(NamedTuple):
    edition: int
    last_vote: int
    """The number of the last vote cast here that they include."""
    pair_sums: bytes
    """As `audition.arena.sums` packs them."""


class StoredRating(NamedTuple):
    """A model's rating when the votes were last summed, in Elo points."""

    group: int
    rating: float
    standard_error: float


class VoteSums(Repository):
    def get(self) -> StoredSums | None:
        row = self._database.first(sa.select(*vote_sums.c["edition", "last_vote", "pair_sums"]))
        return StoredSums(**row._asdict()) if row and row.pair_sums else None

    def put(self, sums: StoredSums, estimates: Mapping[str, StoredRating]) -> None:
        """Store the sums, unless their edition is over, or later ones are stored."""
        is_newer = sa.func.coalesce(vote_sums.c.last_vote, 0) <= sums.last_vote
        current = vote_sums.update().where(vote_sums.c.edition == sums.edition, is_newer)
        self._database.write(current.values(**sums._asdict(), estimates=dict(estimates)))

    def estimates(self) -> dict[str, StoredRating]:
        """Return the last estimates, which outlast their edition."""
        stored = self._database.scalar(sa.select(vote_sums.c.estimates)) or {}
        return {model: StoredRating(*figures) for model, figures in stored.items()}


def edition_of(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(vote_sums.c.edition)).scalar_one())


def end_edition(connection: sa.Connection, edition: int) -> bool:
    """Start the next edition. Returns False, and changes nothing, if this one is over already."""
    if edition_of(connection) != edition:
        return False
    start_edition(connection)
    return True


def start_edition(connection: sa.Connection) -> None:
    changes = {"edition": vote_sums.c.edition + 1, "last_vote": None, "pair_sums": None}
    connection.execute(vote_sums.update().values(changes))
