"""Prometheus metrics of an HTTP app, for the chat server and the gateway."""

import time
from collections.abc import Sequence

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from audition.base.disconnects import HUNG_UP

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4, 6, 10, 20, 60, 120)
_METHODS = ("GET", "HEAD", "POST")


class Metrics:
    """An app's request counts and times, in their own registry: a process may hold two apps."""

    def __init__(self, prefix: str, own_labels: Sequence[str] = ()) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        labels = ("method", "route", "status", *own_labels)
        self.requests = Counter(f"{prefix}_requests", "Requests answered.", labels, registry=own)
        self.seconds = Histogram(
            f"{prefix}_request_seconds",
            "The time that successful requests took.",
            ("route", *own_labels),
            buckets=_SECONDS,
            registry=own,
        )
        self.open = Gauge(f"{prefix}_open_requests", "Requests not yet answered.", registry=own)

    def own_labels(self, scope: Scope) -> list[str]:
        """Return the values of the app's own labels, for a request that has been answered."""
        return []

    def response(self) -> Response:
        return Response(generate_latest(self.registry), media_type=CONTENT_TYPE_LATEST)


class MetricsMiddleware:
    """ASGI middleware that counts and times each request."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        metrics, began, status = self._metrics, time.monotonic(), HUNG_UP

        async def noting_the_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with metrics.open.track_inprogress():
                await self._app(scope, receive, noting_the_status)
        finally:
            # Labels are never the caller's own text: each new value would be a series for ever.
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            own = metrics.own_labels(scope)
            metrics.requests.labels(method, route, status, *own).inc()
            if status < 400:
                metrics.seconds.labels(route, *own).observe(time.monotonic() - began)
