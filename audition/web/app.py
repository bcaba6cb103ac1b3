"""The gateway's routes, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from audition.base.metrics import MetricsMiddleware
from audition.web import (
    battles,
    channels,
    characters,
    chats,
    completions,
    keys,
    markdown,
    metrics,
    models,
    pages,
    sessions,
    standings,
    status,
    voters,
)
from audition.web.bodies import hoist_schemas
from audition.web.edge import Edge
from audition.web.failures import ErrorBody, respond
from audition.web.gateway import Gateway, TheGateway

probes = APIRouter(tags=["probes"])


@probes.get("/health")
async def health() -> dict[str, bool]:
    """Say that the process is alive."""
    return {"alive": True}


@probes.get("/ready")
def ready(gateway: TheGateway) -> dict[str, bool]:
    """Say whether the registry can be used. Chat and votes go on without Prefect."""
    gateway.registry.database.require_current()
    return {"ready": True}


def create_app(gateway: Gateway) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Gateway]]:
        yield {"gateway": gateway}
        await gateway.attempts.flush()
        await gateway.services.close()

    app = FastAPI(
        title="Audition",
        summary="Submit chat models, chat with them, and rate them by blind votes.",
        version=metadata.version("audition"),
        # Their pages load scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        # Nothing collects it, and every request would look for a collector.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: respond, RequestValidationError: respond},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Edge)
    app.add_middleware(MetricsMiddleware, metrics=gateway.metrics)
    gateway.metrics.registry.register(metrics.RegistryCollector(gateway.registry))
    errors: dict[int | str, dict[str, Any]] = {"default": {"model": ErrorBody}}
    # Routes are tried in turn, so the busiest come first. Those of an included router match twice.
    app.router.routes[:0] = [*chats.router.routes, *completions.chats.routes]
    for module in (models, channels, battles, standings, voters, keys, sessions, status, metrics):
        app.include_router(module.router, responses=errors)
    app.include_router(characters.router, responses=errors)
    app.include_router(probes, responses=errors)
    app.include_router(completions.router)
    app.include_router(markdown.router, responses=errors)
    for router in pages.ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("audition.web", "static")]))
    describe = app.openapi
    app.openapi = lambda: hoist_schemas(describe())  # type: ignore[method-assign]
    return app
