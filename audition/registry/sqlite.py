"""How the registry connects to a SQLite file."""

import sqlite3
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa

BEGIN_READING = "BEGIN"
BEGIN_WRITING = "BEGIN IMMEDIATE"
# A migration alters a table by copying it, which foreign keys would forbid.
BEGIN_MIGRATING = f"PRAGMA foreign_keys = OFF; {BEGIN_WRITING}"


class _Connection(sqlite3.Connection):
    """Closes its cursors when it closes.

    SQLite keeps the file locked while a cursor has rows left. Ctrl-C can leave such a cursor in
    its traceback, which a notebook keeps, and no other process could then write.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._cursors = WeakSet[sqlite3.Cursor]()
        self.execute("PRAGMA foreign_keys = ON")

    def cursor(self, *args: Any, **options: Any) -> Any:
        cursor = super().cursor(*args, **options)
        self._cursors.add(cursor)
        return cursor

    def close(self) -> None:
        while self._cursors:
            self._cursors.pop().close()
        super().close()


def engine_options() -> dict[str, Any]:
    return {
        # Connecting to a file is cheap, and no handle then outlives a deleted home.
        "poolclass": sa.NullPool,
        # With no isolation level, a transaction begins only where `begin` says so.
        "connect_args": {"factory": _Connection, "isolation_level": None, "timeout": 30},
    }


def begin(connection: sa.Connection, statements: str) -> None:
    for statement in statements.split("; "):
        connection.exec_driver_sql(statement)
