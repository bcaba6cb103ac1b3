"""Votes, cast here or imported, as the sums that ratings are made from."""

from collections.abc import Collection
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from audition.records.arena import Winner
from audition.registry.arena_tables import tallies, vote_imports, votes
from audition.registry.database import Database
from audition.registry.tables import now

Outcome = tuple[str, str, Winner]
"""Side a's model, side b's, and who won."""


@dataclass(frozen=True)
class Fingerprint:
    """Of a file's votes, whatever their format and encoding."""

    votes: int
    in_order: str
    in_any_order: str


@dataclass(frozen=True)
class Packed:
    """An import's tallies, as `audition.arena.tallies` packs them."""

    models: list[str]
    tallies: bytes


class Votes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def exist(self) -> bool:
        query = sa.select(tallies.select().exists() | vote_imports.select().exists())
        with self._database.reading() as connection:
            return bool(connection.scalar(query))

    def cast_here(self) -> dict[Outcome, int]:
        with self._database.reading() as connection:
            rows = connection.execute(tallies.select())
            return {(row.model_a, row.model_b, row.winner): row.votes for row in rows}

    def imported(self) -> list[Packed]:
        query = sa.select(vote_imports.c.models, vote_imports.c.tallies)
        with self._database.reading() as connection:
            return [Packed(*row) for row in connection.execute(query)]

    def fingerprints(self) -> set[Fingerprint]:
        with self._database.reading() as connection:
            return _fingerprints(connection)

    def add_import(
        self, file_name: str, file: Fingerprint, new: Packed, *, known: Collection[Fingerprint]
    ) -> bool:
        """Adds nothing, and says so, if `known` is no longer all that has been imported."""
        row = {"timestamp": now(), "file_name": file_name, **asdict(file), **asdict(new)}
        with self._database.writing() as connection:
            if not _fingerprints(connection).issubset(known):
                return False
            connection.execute(vote_imports.insert().values(row))
            return True


def cast_vote(
    connection: sa.Connection,
    battle_id: str,
    key_id: str,
    model_a: str,
    model_b: str,
    winner: Winner,
) -> None:
    outcome = {"model_a": model_a, "model_b": model_b, "winner": winner}
    connection.execute(
        votes.insert().values(battle_id=battle_id, timestamp=now(), key_id=key_id, **outcome)
    )
    one_more = tallies.update().filter_by(**outcome).values(votes=tallies.c.votes + 1)
    if not connection.execute(one_more).rowcount:
        connection.execute(tallies.insert().values(**outcome, votes=1))


def _fingerprints(connection: sa.Connection) -> set[Fingerprint]:
    query = sa.select(*vote_imports.c["votes", "in_order", "in_any_order"])
    return {Fingerprint(*row) for row in connection.execute(query)}
