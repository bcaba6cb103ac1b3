"""Has the embedded server take SQLite's write lock before it creates a flow run.

Prefect reads first and writes later, in one transaction. SQLite refuses that write at once if any
other has come in between, which under a burst of deploys is so for minutes on end.
"""

from contextvars import ContextVar
from functools import wraps
from typing import Any

from prefect.server.database.configurations import AioSqliteConfiguration
from starlette.types import ASGIApp, Receive, Scope, Send

# A run that another starts has a task run in its parent, which is created first.
_CREATING = ("/create_flow_run", "/task_runs/")
_is_creating = ContextVar("is_creating_a_run", default=False)


def locking_first(app: ASGIApp) -> ASGIApp:
    begin = AioSqliteConfiguration.begin_transaction

    @wraps(begin)
    def begin_locked(configuration: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(configuration, session, with_for_update or _is_creating.get())

    async def marking(scope: Scope, receive: Receive, send: Send) -> None:
        _is_creating.set(scope.get("path", "").endswith(_CREATING))
        await app(scope, receive, send)

    AioSqliteConfiguration.begin_transaction = begin_locked  # type: ignore[assignment]
    return marking
