"""Votes, cast here or imported."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from audition.records.arena import Winner
from audition.registry.database import Repository
from audition.registry.tables import imported_votes, now, vote_imports, votes
from audition.registry.vote_sums import edition_of, end_edition

_READ_AT_ONCE = 10_000

Outcome = tuple[str, str, Winner]
"""Side a's model, side b's, and who won."""


class VotesVersion(NamedTuple):
    """It differs after any change to the votes that count."""

    edition: int
    last_vote: int


@dataclass(frozen=True)
class Fingerprint:
    """Two hashes of a file's votes, which do not depend on its format or encoding."""

    in_order: str
    in_any_order: str


@dataclass(frozen=True)
class Packed:
    """An import's tallies, as `audition.arena.imported_votes` packs them."""

    models: list[str]
    tallies: bytes


@dataclass(frozen=True)
class PackedVotes:
    """An import's single votes, as `audition.arena.imported_votes` packs them."""

    held: bytes
    owned: bytes


@dataclass(frozen=True)
class StoredImport:
    id: int
    timestamp: datetime
    file_name: str
    rows: int
    sums: Packed
    includes: list[int]
    """The imports with a fingerprint whose files this one begins with."""
    fingerprint: Fingerprint | None = None
    """It is set only for an import from before revision 0006, which has no single votes."""
    unimported: bool = False


@dataclass(frozen=True)
class ImportState:
    """Every import, and the single votes of those that have them, in one edition of the votes."""

    imports: list[StoredImport]
    packed: dict[int, PackedVotes]
    edition: int


def counted(imports: Sequence[StoredImport]) -> list[StoredImport]:
    """Return the imports whose sums make up the ratings.

    One with a fingerprint has only the sums of what its file had gained, so it needs those that it
    includes, even unimported. One with single votes has them all, and stands in for those.
    """
    wanted: set[int] = set()
    replaced: set[int] = set()
    for each in imports:
        if not each.unimported:
            wanted.add(each.id)
            (wanted if each.fingerprint else replaced).update(each.includes)
    return [each for each in imports if each.id in wanted and each.id not in replaced]


class Votes(Repository):
    def exist(self) -> bool:
        imports = vote_imports.select().filter_by(unimported_at=None)
        return bool(self._database.scalar(sa.select(votes.select().exists() | imports.exists())))

    def cast_here(self) -> Iterator[Sequence[sa.Row[Any]]]:
        """Yield pages of the rows of this arena's own votes."""
        return self._pages(votes.select())

    def to_sum(self, after: int) -> Iterator[Sequence[sa.Row[Any]]]:
        """Yield pages of the number, voter, models, winner and style of the votes after one."""
        columns = votes.c["number", "voter", "model_a", "model_b", "winner", "style"]
        return self._pages(sa.select(*columns), after)

    def cast_on(self, model: str, last_vote: int) -> Iterator[Sequence[sa.Row[Any]]]:
        """Yield pages of the number, time, voter, models and winner of a model's votes."""
        query = sa.select(*votes.c["number", "timestamp", "voter", "model_a", "model_b", "winner"])
        for side in votes.c["model_a", "model_b"]:
            yield from self._pages(query.where(side == model, votes.c.number <= last_vote))

    def _pages(self, query: sa.Select[Any], after: int = 0) -> Iterator[Sequence[sa.Row[Any]]]:
        """On SQLite, one long read would hold the voters up."""
        query = query.order_by(votes.c.number).limit(_READ_AT_ONCE)
        while rows := self._database.rows(query.where(votes.c.number > after)):
            yield rows
            after = rows[-1].number

    def version(self) -> VotesVersion:
        with self._database.reading() as connection:
            last_vote = connection.scalar(sa.select(sa.func.max(votes.c.number)))
            return VotesVersion(edition_of(connection), last_vote or 0)

    def last_number(self) -> int:
        return int(self._database.scalar(sa.select(sa.func.max(votes.c.number))) or 0)

    def of_battles(self, battle_ids: Collection[str]) -> dict[str, Outcome]:
        """Return the votes that were cast here in any of these battles."""
        rows = self._database.rows(votes.select().where(votes.c.battle_id.in_(battle_ids)))
        return {row.battle_id: (row.model_a, row.model_b, row.winner) for row in rows}

    def imports(self) -> list[StoredImport]:
        """Return every import, oldest first, including those that were taken back."""
        with self._database.reading() as connection:
            return _imports(connection)

    def imports_with_votes(self) -> ImportState:
        with self._database.reading() as connection:
            rows = connection.execute(imported_votes.select())
            packed = {row.import_id: PackedVotes(row.held, row.owned) for row in rows}
            return ImportState(_imports(connection), packed, edition_of(connection))

    def add_import(
        self, new: StoredImport, packed: PackedVotes, owned: Mapping[int, bytes], *, edition: int
    ) -> bool:
        """Add an import, and store earlier imports' `owned` votes.

        Returns False, and changes nothing, if the `edition` is over.
        """
        row = {"id": new.id, "timestamp": new.timestamp, "file_name": new.file_name}
        row |= {"votes": new.rows, "includes": new.includes, **asdict(new.sums)}
        with self._database.writing() as connection:
            if not end_edition(connection, edition):
                return False
            connection.execute(vote_imports.insert().values(row))
            connection.execute(imported_votes.insert().values(import_id=new.id, **asdict(packed)))
            store_owned(connection, owned)
            return True

    def rewrite_imports(self, owned: Mapping[int, bytes], *, edition: int) -> bool:
        """Store imports' `owned` votes. Returns False, and stores none, if the edition is over."""
        with self._database.writing() as connection:
            if not end_edition(connection, edition):
                return False
            store_owned(connection, owned)
            return True

    def remove_import(
        self,
        import_id: int,
        rewritten: Mapping[int, tuple[Packed, bytes]],
        *,
        edition: int,
    ) -> bool:
        """Mark an import as taken back, and store the `rewritten` imports' sums and owned votes.

        Returns False, and changes nothing, if the `edition` is over.
        """
        with self._database.writing() as connection:
            if not end_edition(connection, edition):
                return False
            connection.execute(imported_votes.delete().filter_by(import_id=import_id))
            connection.execute(
                vote_imports.update().filter_by(id=import_id).values(unimported_at=now())
            )
            for each, (sums, owned) in rewritten.items():
                connection.execute(vote_imports.update().filter_by(id=each).values(asdict(sums)))
                store_owned(connection, {each: owned})
            return True


def store_owned(connection: sa.Connection, owned: Mapping[int, bytes]) -> None:
    for each, packed in owned.items():
        connection.execute(imported_votes.update().filter_by(import_id=each).values(owned=packed))


def _imports(connection: sa.Connection) -> list[StoredImport]:
    return [
        StoredImport(
            id=row.id,
            timestamp=row.timestamp,
            file_name=row.file_name,
            rows=row.votes,
            sums=Packed(row.models, row.tallies),
            includes=row.includes,
            fingerprint=Fingerprint(row.in_order, row.in_any_order) if row.in_order else None,
            unimported=row.unimported_at is not None,
        )
        for row in connection.execute(vote_imports.select().order_by(vote_imports.c.id))
    ]
