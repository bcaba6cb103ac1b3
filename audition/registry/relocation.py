"""Finds the places that a registry names, and points a restored one at its new home."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from audition.records import Status
from audition.registry.database import Database
from audition.registry.services import count_gpu_time
from audition.registry.tables import (
    artifacts,
    house_rewards,
    references,
    service_references,
    services,
    submissions,
)
from audition.submission.location import is_folder, is_stored

# The fields of a submission, and of a recipe's files, that may be a folder's path.
_SOURCES = ("model_repo", "reward_repo")
_PATHS = (*_SOURCES, "location")


@dataclass(frozen=True)
class Relocation:
    home: Path
    store: str
    """The folder store, within the new home."""
    moves: Mapping[str, str]
    """For each of the original's folders, where it is within the new home."""

    def path(self, text: str) -> str:
        """Return a path's new place. Any other text comes back as it is."""
        if is_folder(text):
            for folder in (path := Path(text), *path.parents):
                if (place := self.moves.get(str(folder))) is not None:
                    return str(self.home / place / path.relative_to(folder))
        return text


def ready_builds(database: Database) -> dict[str, str]:
    """Return the URI of each finished build, by its prefix."""
    rows = database.rows(artifacts.select().filter_by(state="ready"))
    return {f"{row.key}/{row.build_id}": row.uri for row in rows}


def store_roots(database: Database) -> set[str]:
    """Return the URI of each store that has a build, finished or not."""
    return {row.store["root"] for row in database.rows(artifacts.select()) if row.store}


def source_folders(database: Database) -> set[str]:
    """Return the folders that were submitted, unless torn down since, or named as reward models."""
    kept = sa.select(submissions.c.submitted).where(submissions.c.status != Status.TORNDOWN)
    named = [row.submitted.get(field) for row in database.rows(kept) for field in _SOURCES]
    named += [
        row.location for row in database.rows(house_rewards.select().filter_by(deleted_at=None))
    ]
    return {location for location in named if location and is_folder(location)}


def relocate(database: Database, relocation: Relocation) -> None:
    """Have the registry name none of the original's services, and none of its stored files."""
    store = relocation.home / relocation.store
    with database.writing() as connection:
        connection.execute(submissions.update().values(endpoint=None))
        count_gpu_time(connection, sa.true())
        for table in (service_references, services):
            connection.execute(table.delete())
        for row in connection.execute(artifacts.select()).all():
            if row.store and not is_stored(row.store["root"]):
                uri = row.uri and (store / row.key / row.build_id).as_uri()
                place = {"uri": uri, "store": {**row.store, "root": store.as_uri()}}
                connection.execute(artifacts.update().filter_by(key=row.key).values(place))
        for column in (submissions.c.submitted, submissions.c.fitted, references.c.recipe):
            _relocate_column(connection, column, relocation)
        _relocate_column(connection, house_rewards.c.location, relocation)


def _relocate_column(
    connection: sa.Connection, column: sa.Column[Any], relocation: Relocation
) -> None:
    # Row by row, since one recipe can be megabytes.
    for key in connection.execute(sa.select(*column.table.primary_key)).mappings().all():
        before = connection.scalar(sa.select(column).filter_by(**key))
        if (after := _relocated(before, relocation, column.name)) != before:
            connection.execute(column.table.update().filter_by(**key).values({column: after}))


def _relocated(value: Any, relocation: Relocation, field: str | None = None) -> Any:
    if isinstance(value, dict) and field != "config":  # A recipe's key hashes its config.
        return {name: _relocated(each, relocation, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_relocated(each, relocation) for each in value]
    return relocation.path(value) if field in _PATHS and isinstance(value, str) else value
