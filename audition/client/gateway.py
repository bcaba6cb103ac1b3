"""Calls operations through a gateway's routes. No home, database or cluster is touched."""

import inspect
import re
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter

from audition.base.errors import RefusedError
from audition.base.naming import MAX_CHANNEL_LENGTH, checked_name
from audition.client.connection import GatewayConnection
from audition.client.routes import ROUTES
from audition.operations.context import Context
from audition.registry.invites import invite_not_found
from audition.registry.keys import id_start, key_not_found

P = ParamSpec("P")
R = TypeVar("R")


class GatewayBackend:
    prefect_url = None
    poll_seconds = 1.0

    def __init__(self, url: str, key: str) -> None:
        self._connection = GatewayConnection(url, key)
        self.gateway_url = self._connection.url

    def call(
        self, operation: Callable[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        if operation not in ROUTES:
            raise RefusedError(
                "local_only",
                "This works only on an installation's own machine, not through a gateway.",
                "Run it there, without AUDITION_GATEWAY_URL.",
            )
        method, template, _ = ROUTES[operation]
        arguments = inspect.signature(operation).bind(None, *args, **kwargs).arguments
        del arguments["context"]
        path = re.sub(r"{(\w+)}", lambda name: _segment(name[1], arguments.pop(name[1])), template)
        if method == "GET":
            answer = self._connection.get(path, arguments)
        else:
            # These two belong to the request, and not to its body.
            sending = {
                n: arguments.pop(n) for n in ("idempotency_key", "timeout") if n in arguments
            }
            answer = self._connection.post(path, _body(arguments), **sending)
        result: R = TypeAdapter(get_type_hints(operation)["return"]).validate_python(answer)
        return result


def _body(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments as one object. A model's fields stand beside the other arguments."""
    body: dict[str, Any] = {}
    for name, value in arguments.items():
        body |= value.model_dump() if isinstance(value, BaseModel) else {name: value}
    return body


def _segment(argument: str, name: str) -> str:
    """An id as one part of a path. One that would lead to another route is refused."""
    if argument == "name":
        return checked_name(name, "a channel", MAX_CHANNEL_LENGTH)
    if argument in ("key_id", "invite_id"):
        if start := id_start(name):  # Never the secret itself, since a proxy may log the address.
            return start
        raise key_not_found() if argument == "key_id" else invite_not_found()
    if "/" not in name and name not in ("", ".", "..", "submit", "sweep", "compare"):
        return quote(name, safe="", errors="replace")
    if argument == "battle_id":
        raise RefusedError(
            "battle_not_found", f"There is no battle {name!r:.100}.", "Give a battle's `battle_id`."
        )
    raise RefusedError(
        "submission_not_found",
        f"There is no submission {name!r:.100}.",
        "`audition list` shows the ids.",
    )
