"""What every operation is given: an installation, and who is asking."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from audition.base.errors import RefusedError, TransientError
from audition.base.home import Home
from audition.embedded.control import Stack
from audition.prefect_api import PrefectApi
from audition.records import Record
from audition.registry import Database, Registry
from audition.registry.ownership import not_found, refuse_unless_owned
from audition.registry.submissions import caller
from audition.registry.voters import NO_KEY

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Actor:
    """Who is asking: the operator on the installation's own machine, or the holder of a key."""

    name: str
    is_admin: bool = True
    is_remote: bool = False
    key_id: str = NO_KEY

    @property
    def developer(self) -> str | None:
        """The one developer whose submissions it may see. None for an admin, who sees all."""
        return None if self.is_admin else self.name


class Context:
    poll_seconds = 0.1

    def __init__(self, home: Home, registry: Registry, stack: Stack, actor: Actor) -> None:
        self.home, self.registry, self.stack, self.actor = home, registry, stack, actor
        self._last_api: PrefectApi | None = None

    @classmethod
    def of_operator(cls, folder: str | os.PathLike[str] | None) -> "Context":
        home = Home.locate(folder)
        home.make_private()
        registry = Registry(Database.of(home))
        return cls(home, registry, Stack(home, registry), Actor(caller()))

    def call(
        self,
        operation: Callable[Concatenate["Context", P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        return operation(self, *args, **kwargs)

    @property
    def prefect_url(self) -> str | None:
        api = self.stack.api()
        return api.url.removesuffix("/api") if api else None

    @property
    def gateway_url(self) -> str | None:
        return self.stack.gateway_url()

    def record(self, submission_id: str) -> Record:
        """The submission's record. Another developer's is refused as if it did not exist."""
        if not self._open_registry():
            raise not_found(None, submission_id)
        if self.actor.developer is not None:
            refuse_unless_owned(self.registry.database, submission_id, self.actor.developer)
        return self.registry.records.get(submission_id)

    def has_registry(self) -> bool:
        """Open the registry, and say whether there is one. In a new home, create nothing."""
        if not self.actor.is_remote:
            with suppress(TransientError):  # Reading needs no server.
                self.stack.refuse_the_wrong_registry()
        return self._open_registry()

    def get_or_create_registry(self) -> Registry:
        if not self.has_registry():
            if self.registry.database.is_file:
                self.home.create()
            self.registry.database.prepare()
        return self.registry

    def running_api(self) -> PrefectApi:
        """The Prefect server to follow a run on. During an outage, the one last seen."""
        self._last_api = self.stack.api() or self._last_api
        if self._last_api is None or self.stack.has_lost_its_runner():
            raise TransientError(
                "stack_failed",
                "The stack, or its runner, has stopped, so no run can start.",
                "Run `audition up`.",
            )
        return self._last_api

    def _open_registry(self) -> bool:
        if self.actor.is_remote:  # A gateway never migrates. Its /ready checks the revision.
            return True
        if self.registry.database.revision() is None:
            return False
        self.registry.database.prepare()
        return True


def forbidden(message: str, fix: str) -> RefusedError:
    return RefusedError("forbidden", message, fix)
