"""Connections, transactions and migrations."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from audition.errors import PermanentError, RefusedError, TransientError, summary
from audition.home import Home

# The newest migration, spelt out so that opening the registry need not import Alembic.
REVISION = "0001"


class Database:
    def __init__(self, url: str | sa.URL) -> None:
        try:
            self.url = sa.make_url(url)
            self._sqlite = self.url.get_backend_name() == "sqlite"
            # No pool for a file: connecting is cheap, and no handle outlives a deleted home.
            options = {"poolclass": sa.NullPool} if self._sqlite else {"pool_pre_ping": True}
            self._engine = sa.create_engine(self.url, **options)
        except (sa.exc.ArgumentError, ImportError, ValueError) as error:
            raise RefusedError(
                "registry_unavailable",
                f"AUDITION_DATABASE_URL cannot be used: {summary(error)}",
                "Give an SQLAlchemy URL whose driver is installed, or unset it to use SQLite.",
            ) from None
        if self._sqlite:
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    @classmethod
    def of(cls, home: Home) -> "Database":
        default = sa.URL.create("sqlite", database=str(home.registry_file))
        return cls(os.environ.get("AUDITION_DATABASE_URL") or default)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        # SQLite has no row locks, and a transaction that reads before it writes fails at once if
        # another has written meanwhile. So take the write lock first.
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def revision(self) -> str | None:
        """The schema's revision, or None if there is no registry yet."""
        if self._sqlite and not Path(self.url.database or "").is_file():
            return None
        with self.reading() as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found and found > REVISION:
            raise PermanentError(
                "registry_too_new",
                f"A newer Audition wrote this registry (revision {found}; this knows {REVISION}).",
                "Upgrade Audition.",
            )
        return str(found) if found else None

    def migrate(self) -> None:
        if self.revision() == REVISION:
            return
        from alembic import command, config

        settings = config.Config()
        scripts = Path(__file__).with_name("migrations")
        settings.set_main_option("script_location", str(scripts).replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                if self._sqlite:
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            raise TransientError(
                "registry_unavailable",
                f"The registry at {self.url.database or self.url} failed: {error.orig}.",
                "Check that the database is reachable and intact, and that its disk has room.",
            ) from error


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # Transactions begin where this module says so.
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA foreign_keys = ON")
