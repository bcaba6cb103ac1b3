"""The service's routes: /health, /ready, /metrics and /chat."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from audition.base.disconnects import HUNG_UP, interruptible, while_connected
from audition.base.errors import AuditionError, RefusedError, TransientError, explain
from audition.base.metrics import MetricsMiddleware
from audition.prompting.chat import OnText, Reply
from audition.prompting.service_request import ServiceRequest
from audition.serving.admission import Admission
from audition.serving.guard import Guard, wrong_service
from audition.serving.metrics import ServiceMetrics
from audition.serving.responses import error_response
from audition.serving.spec import (
    BACKGROUND,
    CALLER_HEADER,
    MAX_REQUEST_BYTES,
    PRIORITY_HEADER,
    STREAM_TYPE,
    SUBMISSION_HEADER,
    ServiceSpec,
    Variant,
)
from audition.serving.streaming import ReplyInProgress, as_json_lines
from audition.serving.variants import ServedVariants

logger = logging.getLogger(__name__)


class Replier(Protocol):
    async def reply(
        self, order: ServiceRequest, caller: str | None, on_text: OnText | None
    ) -> Reply: ...


class Models(Protocol):
    @property
    def alive(self) -> bool: ...

    def responder(self, variant: Variant) -> Replier: ...

    async def watch(self) -> None:
        """Return, no longer `alive`, if the engine hangs."""


class ChatApp:
    """Answers /health from the start, and the rest once `models` is set."""

    def __init__(self, spec: ServiceSpec, variants: ServedVariants) -> None:
        self.models: Models | None = None
        self._variants, self._admission = variants, Admission(spec)
        self._metrics = ServiceMetrics(spec, variants, self._admission)
        self._repliers: dict[str, tuple[Variant, Replier]] = {}
        variants.on_change = self._follow_variants
        self.asgi = FastAPI(
            openapi_url=None,
            redirect_slashes=False,
            exception_handlers={AuditionError: _on_error},
            lifespan=self._lifespan,
        )
        self.asgi.api_route("/health", methods=["GET", "HEAD"])(self.health)
        self.asgi.get("/ready")(self.ready)
        self.asgi.get("/metrics")(self.metrics)
        self.asgi.post("/chat")(self.chat)
        self.asgi.add_middleware(MetricsMiddleware, metrics=self._metrics)
        self.asgi.add_middleware(Guard, variants=variants)

    async def health(self) -> Response:
        alive = self.models is None or self.models.alive
        return JSONResponse({"alive": alive}, 200 if alive else 503)

    async def ready(self, request: Request) -> Response:
        if not (variant := request.state.variant):
            self._loaded_models()
            return JSONResponse({"ready": True})
        await self._replier(request)
        queue = self._admission.queues[variant.submission_id]
        users = {"users": queue.open, "users_served": queue.served}
        about = {"submission_id": variant.submission_id, "epoch": variant.epoch}
        return JSONResponse(about | users | self._admission.idle_seconds())

    async def metrics(self, request: Request) -> Response:
        if variant := request.state.variant:
            return self._metrics.response_for(variant.submission_id)
        return self._metrics.response()

    async def chat(self, request: Request) -> Response:
        replier, priority = await self._replier(request), request.headers.get(PRIORITY_HEADER)
        try:
            order = await _order(request)
            in_turn = partial(self._reply_in_turn, request, replier, order)
            if STREAM_TYPE in request.headers.get("accept", ""):
                return as_json_lines(await ReplyInProgress.start(request, in_turn))
            reply = await while_connected(request, in_turn())
        except ClientDisconnect:
            return Response(status_code=HUNG_UP)
        except AuditionError as error:
            if error.code == "overloaded" and priority != BACKGROUND:
                self._metrics.overloads.labels(request.state.variant.submission_id).inc()
            raise
        except Exception as error:
            logger.exception("A request failed")
            raise explain(error) from error
        return Response(reply.model_dump_json(), media_type="application/json")

    async def _reply_in_turn(
        self,
        request: Request,
        replier: Replier,
        order: ServiceRequest,
        on_text: OnText | None = None,
    ) -> Reply:
        variant, priority = request.state.variant, request.headers.get(PRIORITY_HEADER)
        async with self._admission.admit(variant, priority) as displaced:
            is_kept = priority != BACKGROUND and request.headers.get("cache-control") != "no-store"
            caller = request.headers.get(CALLER_HEADER, "") if is_kept else None
            replying = replier.reply(order, caller, on_text)
            if priority != BACKGROUND:
                return await replying
            refusal = self._admission.refusal(variant, background=True)
            return await interruptible(replying, displaced.wait(), refusal)

    async def _replier(self, request: Request) -> Replier:
        variant = request.state.variant
        name = variant.submission_id
        if request.headers.get(SUBMISSION_HEADER, name) != name:
            raise wrong_service()
        models = self._loaded_models()
        known, replier = self._repliers.get(name, (None, None))
        if replier is None or not (known is variant or known == variant):
            replier = await asyncio.to_thread(models.responder, variant)
        self._repliers[name] = variant, replier
        return replier

    def _loaded_models(self) -> Models:
        if not (self.models and self.models.alive and self._variants.by_id):
            raise TransientError("not_ready", "The service is not ready.", "Try again shortly.")
        return self.models

    def _follow_variants(self) -> None:
        for name in self._variants.by_id:
            self._metrics.add(name)
        for name in self._admission.queues.keys() - self._variants.by_id.keys():
            self._repliers.pop(name, None)
            self._metrics.drop(name)

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        async def watch_the_engine() -> None:
            while self.models is None:
                await asyncio.sleep(1)
            await self.models.watch()

        tasks = [asyncio.create_task(job) for job in (self._variants.follow(), watch_the_engine())]
        yield
        for task in tasks:
            task.cancel()


async def _order(request: Request) -> ServiceRequest:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise RefusedError(
                "request_too_large",
                f"The request is larger than {MAX_REQUEST_BYTES >> 20} MiB.",
                "Send only the recent part of the chat history.",
            )
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            "request_malformed", f"The body is not JSON: {error}.", "Send a chat request as JSON."
        ) from None
    return ServiceRequest.checked(document)


async def _on_error(request: Request, error: AuditionError) -> Response:
    return error_response(error)
