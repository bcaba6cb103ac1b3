"""Connections, transactions and migrations."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from audition.base.errors import (
    PermanentError,
    PlatformError,
    RefusedError,
    TransientError,
    summary,
)
from audition.base.home import Home

# The newest migration, spelt out so that opening the registry need not import Alembic.
REVISION = "0007"

# Writers take turns, on both databases, so what a transaction has read stays true until it ends.
# On PostgreSQL, one whose pod has frozen or vanished loses its turn after a minute.
_BEGIN_READING = {
    "sqlite": "BEGIN",
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
}
_BEGIN_WRITING = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL lock_timeout = '30s'; "
    "SELECT pg_advisory_xact_lock(hashtext('audition'))",
}


class Database:
    def __init__(self, url: str | sa.URL, patience: float = 0) -> None:
        """`patience` is the seconds to wait for a server that has answered before, and is away."""
        self._patience, self._has_connected = patience, False
        try:
            self.url = _with_driver(sa.make_url(url))
            self.is_file = self.url.get_backend_name() == "sqlite"
            self._engine = sa.create_engine(self.url, **_options(self.url))
        except (sa.exc.ArgumentError, ImportError, ValueError) as error:
            raise RefusedError(
                "registry_unavailable",
                f"AUDITION_DATABASE_URL cannot be used: {summary(error)}",
                "Give postgresql://USER:PASSWORD@HOST/DATABASE, or unset it to use SQLite.",
            ) from None
        if self.is_file:
            sa.event.listen(self._engine, "connect", _configure_sqlite)
            sa.event.listen(self._engine, "first_connect", self._make_private)

    @classmethod
    def of(cls, home: Home, patience: float = 0) -> "Database":
        default = sa.URL.create("sqlite", database=str(home.registry_file))
        return cls(os.environ.get("AUDITION_DATABASE_URL") or default, patience)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._transaction(_BEGIN_READING) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._transaction(_BEGIN_WRITING) as connection:
            yield connection

    def revision(self) -> str | None:
        """The schema's revision, or None if there is no registry yet."""
        if self.is_file and not Path(self.url.database or "").is_file():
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

    def close(self) -> None:
        self._engine.dispose()

    def prepare(self) -> None:
        """A registry that others share is migrated by its operator, not by whoever opens it."""
        self.migrate() if self.is_file else self.require_current()

    def require_current(self) -> None:
        if (found := self.revision()) != REVISION:
            state = f"is at revision {found}, not {REVISION}" if found else "has no tables"
            raise PlatformError(
                "registry_outdated",
                f"The registry {self.url} {state}.",
                "Check AUDITION_DATABASE_URL, then run `audition setup` with this release.",
            )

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
    def _transaction(self, begin: Mapping[str, str]) -> Iterator[sa.Connection]:
        try:
            with self._connect() as connection, connection.begin():
                for statement in begin[self.url.get_backend_name()].split("; "):
                    connection.exec_driver_sql(statement)
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            raise TransientError(
                "registry_unavailable",
                f"The registry {self.url} failed: {summary(error.orig or error)}.",
                "Check AUDITION_DATABASE_URL and its password, and that the database is running, "
                "intact and has room.",
            ) from error

    def _make_private(self, *_: Any) -> None:
        """SQLite makes its file readable by all, and gives its journals the file's mode."""
        file = Path(self.url.database or "")
        if file.is_file() and file.stat().st_mode & 0o077:
            file.chmod(0o600)

    def _connect(self) -> sa.Connection:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                connection = self._engine.connect()
            except sa.exc.OperationalError:
                if self.is_file or not self._has_connected or time.monotonic() >= deadline:
                    raise
                time.sleep(1)
            else:
                self._has_connected = True
                return connection


def _with_driver(url: sa.URL) -> sa.URL:
    # Whichever driver it names: Prefect's URLs, which lie close by, say asyncpg.
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() not in _BEGIN_WRITING:
        raise ValueError(f"the registry runs on PostgreSQL or SQLite, not {url.drivername}")
    return url


def _options(url: sa.URL) -> dict[str, Any]:
    if url.get_backend_name() == "sqlite":
        # Connecting to a file is cheap, and no handle then outlives a deleted home.
        return {"poolclass": sa.NullPool}
    timeout = {} if "connect_timeout" in url.query else {"connect_timeout": 10}
    # Every flow's pod has a pool, and a server allows 100 connections unless it is told otherwise.
    return {"pool_size": 1, "pool_pre_ping": True, "connect_args": timeout}


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # Transactions begin where this module says so.
    connection.execute("PRAGMA busy_timeout = 30000")
    connection.execute("PRAGMA foreign_keys = ON")
