"""Makes a route from an operation's signature, as FastAPI does from an endpoint's."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Annotated, Any

from fastapi import APIRouter, Header
from pydantic import create_model

from audition.client.routes import ROUTES
from audition.inputs.fields import Typed, validated
from audition.operations.context import Context
from audition.web.access import DevelopersContext
from audition.web.bodies import Fields, takes
from audition.web.disclosure import disclosed

Function = Callable[..., Any]

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=200, description="Sent again, the same key gets the same submission."),
]


def add_route(
    router: APIRouter,
    operation: Function,
    endpoint: Function,
    extra: dict[str, Any] | None,
    tags: Sequence[str] = (),
) -> None:
    """Serve `endpoint` at the operation's route, under the operation's name and docstring."""
    method, path, status = ROUTES[operation]
    router.add_api_route(
        path,
        endpoint,
        methods=[method],
        status_code=status,
        tags=list(tags),
        name=operation.__name__,
        description=inspect.getdoc(operation),
        openapi_extra=extra,
    )


def endpoint_for(
    operation: Function, admits: object = DevelopersContext
) -> tuple[Function, dict[str, Any] | None]:
    """An endpoint that calls the operation for the keys that it `admits`, and its body's schema."""
    signature, body = inspect.signature(operation), body_of(operation)

    def endpoint(context: Context, fields: dict[str, Any] | None = None, **given: Any) -> Any:
        result = operation(context, **given, **dict(validated(body, fields or {})))
        return disclosed(result, context)

    # FastAPI fills in these, from the key, the path, the query and the headers.
    types = {"context": admits, "idempotency_key": IdempotencyKey}
    parameters = [
        each.replace(annotation=types.get(name, each.annotation), kind=Parameter.KEYWORD_ONLY)
        for name, each in signature.parameters.items()
        if name not in body.model_fields
    ]
    if body.model_fields:
        parameters.append(Parameter("fields", Parameter.KEYWORD_ONLY, annotation=Fields))
    endpoint.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return endpoint, takes(body) if body.model_fields else None


def body_of(operation: Function, without: Sequence[str] = ()) -> type[Typed]:
    """A model of the operation's arguments that come in the request's body."""
    method, path, _ = ROUTES[operation]
    elsewhere = ("context", "idempotency_key", *without)
    fields: dict[str, Any] = {
        name: (each.annotation, ... if each.default is Parameter.empty else each.default)
        for name, each in inspect.signature(operation).parameters.items()
        if method == "POST" and name not in elsewhere and f"{{{name}}}" not in path
    }
    title = operation.__name__.title().replace("_", "") if fields else "NoBody"
    return create_model(title, __base__=Typed, **fields)
