"""The registry's database: its connections, transactions and migrations."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from audition.base.errors import (
    PermanentError,
    PlatformError,
    RefusedError,
    TransientError,
    summary,
)
from audition.base.home import Home
from audition.registry import postgres, sqlite

# The newest migration, spelt out so that opening the registry need not import Alembic.
REVISION = "0013"

# Writers take turns, on both databases, so what a transaction has read stays true until it ends.
_BEGIN_READING = {"sqlite": sqlite.BEGIN_READING, "postgresql": postgres.BEGIN_READING}
_BEGIN_WRITING = {"sqlite": sqlite.BEGIN_WRITING, "postgresql": postgres.BEGIN_WRITING}
_BEGIN_MIGRATING = _BEGIN_WRITING | {"sqlite": sqlite.BEGIN_MIGRATING}


class Database:
    """A SQLite file or a PostgreSQL server.

    If a server that has answered before goes away or stops taking writes, a transaction waits
    `patience` seconds for it.
    """

    def __init__(self, url: str | sa.URL, patience: float = 0) -> None:
        self._patience, self._has_connected = patience, False
        try:
            given = postgres.with_hosts_in_query(url) if isinstance(url, str) else url
            self.url = _with_driver(sa.make_url(given))
            self.is_file = self.url.get_backend_name() == "sqlite"
            options = sqlite.engine_options() if self.is_file else postgres.engine_options(self.url)
            self._engine = sa.create_engine(self.url, hide_parameters=True, **options)
        except (sa.exc.ArgumentError, ImportError, ValueError) as error:
            raise RefusedError(
                "registry_unavailable",
                f"AUDITION_DATABASE_URL cannot be used: {summary(error)}",
                "Give postgresql://USER:PASSWORD@HOST/DATABASE, or unset it to use SQLite.",
            ) from None
        if self.is_file:
            sa.event.listen(self._engine, "first_connect", self._make_private)

    @classmethod
    def of(cls, home: Home, patience: float = 0) -> "Database":
        url = os.environ.get("AUDITION_DATABASE_URL")
        return cls(url, patience) if url else cls.in_file(home.registry_file)

    @classmethod
    def in_file(cls, file: Path) -> "Database":
        return cls(sa.URL.create("sqlite", database=str(file)))

    @property
    def place(self) -> tuple[str | None, int | None, str | None]:
        """Its host, port and name or file, whoever connects to it and however."""
        name = os.path.realpath(self.url.database or "") if self.is_file else self.url.database
        return self.url.host, self.url.port, name

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(_BEGIN_READING)

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(_BEGIN_WRITING)

    def rows(self, query: sa.Executable) -> Sequence[sa.Row[Any]]:
        """Run one query in a transaction of its own."""
        with self.reading() as connection:
            return connection.execute(query).all()

    def first(self, query: sa.Executable) -> sa.Row[Any] | None:
        return next(iter(self.rows(query)), None)

    def scalar(self, query: sa.Executable) -> Any:
        row = self.first(query)
        return row[0] if row else None

    def write(self, statement: sa.Executable) -> int:
        """Run one statement in a transaction of its own. Returns the number of rows changed."""
        with self.writing() as connection:
            return connection.execute(statement).rowcount

    def revision(self) -> str | None:
        """Return the schema's revision, or None if there is no registry yet."""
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

    def wipe_deleted_rows(self) -> None:
        """Rewrite a SQLite file, whose free pages keep deleted text. A server vacuums itself."""
        if self.is_file:
            with self._transaction({"sqlite": "VACUUM"}):
                pass

    def close(self) -> None:
        self._engine.dispose()

    def prepare(self) -> None:
        """Migrate a SQLite file. A server is only checked, since its operator migrates it."""
        self.migrate() if self.is_file else self.require_current()

    def require_current(self) -> None:
        found = self.revision()
        if found != REVISION:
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
        with self._transaction(_BEGIN_MIGRATING) as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")

    @contextmanager
    def _transaction(self, begin: Mapping[str, str]) -> Iterator[sa.Connection]:
        try:
            with ExitStack() as opened:
                connection = self._patiently_begun(opened, begin[self.url.get_backend_name()])
                yield connection
                connection.commit()
        except sa.exc.IntegrityError:
            raise
        except sa.exc.TimeoutError as error:
            raise TransientError(
                "registry_unavailable",
                f"The registry {self.url} is busy: all {postgres.MOST_CONNECTIONS} connections of "
                f"this process stayed in use for {postgres.POOL_SECONDS} s.",
                "Try again. If it goes on, look for slow queries, or run more gateways.",
            ) from error
        except postgres.ReadOnlyError as error:
            raise TransientError(
                "registry_unavailable",
                f"The registry {self.url} is read-only, as a standby or a former primary is.",
                "Wait for the failover to end, or name the primary in AUDITION_DATABASE_URL.",
            ) from error
        except sa.exc.DBAPIError as error:
            raise TransientError(
                "registry_unavailable",
                f"The registry {self.url} failed: {summary(error.orig or error)}.",
                "Check AUDITION_DATABASE_URL and its password, and that the database is running, "
                "intact and has room.",
            ) from error

    def _make_private(self, *_: Any) -> None:
        """Make the file its owner's alone. SQLite gives its journals the same mode."""
        file = Path(self.url.database or "")
        if file.is_file() and file.stat().st_mode & 0o077:
            file.chmod(0o600)

    def _patiently_begun(self, opened: ExitStack, statements: str) -> sa.Connection:
        patience = self._patience if self._has_connected and not self.is_file else 0
        retrying = Retrying(
            retry=retry_if_exception_type((sa.exc.OperationalError, postgres.ReadOnlyError)),
            stop=stop_after_delay(patience),
            wait=wait_fixed(1),
            before_sleep=lambda _: opened.close(),
            reraise=True,
        )
        return retrying(self._begun, opened, statements)

    def _begun(self, opened: ExitStack, statements: str) -> sa.Connection:
        """Return a connection in a transaction, which `opened` rolls back unless it is committed.

        It joins `opened` before it takes a lock, so that Ctrl-C cannot leave it without an owner.
        """
        connection = opened.enter_context(self._engine.connect())
        self._has_connected = True
        if self.is_file:
            sqlite.begin(connection, statements)
        elif not postgres.begin(connection, statements):
            # A kept connection still leads to the former primary, whose rows grow stale.
            connection.invalidate()
            connection.close()
            self._engine.dispose()
            connection = opened.enter_context(self._engine.connect())
            takes_writes = postgres.begin(connection, statements)
            if not takes_writes and statements != postgres.BEGIN_READING:
                raise postgres.ReadOnlyError
        return connection


class Repository:
    """The base of the registry's parts, each of which holds the queries about one subject."""

    def __init__(self, database: Database) -> None:
        self._database = database


def upsert(connection: sa.Connection, table: sa.Table, **row: Any) -> None:
    """Insert a row, in place of any that has the same primary key."""
    key = {column.name: row[column.name] for column in table.primary_key}
    connection.execute(table.delete().filter_by(**key))
    connection.execute(table.insert().values(row))


def _with_driver(url: sa.URL) -> sa.URL:
    # Any driver in the URL is replaced, since one copied from Prefect's settings says asyncpg.
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() not in _BEGIN_WRITING:
        raise ValueError(f"the registry runs on PostgreSQL or SQLite, not {url.drivername}")
    return url
