"""Lets in only those who hold the service's secret, which is the first part of each path."""

import hmac
import os

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from audition.base.errors import AuditionError, RefusedError, TransientError
from audition.base.hashing import secret_digest
from audition.serving.responses import error_response
from audition.serving.spec import METRICS_TOKEN_VARIABLE, SUBMISSION_HEADER

_PROBES = ("/health", "/ready")


class Guard:
    """Takes the secret off the path, and sets `request.state.holds_secret`."""

    def __init__(self, app: ASGIApp, digest: str) -> None:
        self._app, self._digest = app, digest
        self._metrics_token = os.environ.get(METRICS_TOKEN_VARIABLE, "").strip()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":  # There is no WebSocket route to guard.
            secret, _, route = scope["path"].removeprefix("/").partition("/")
            holds_secret = hmac.compare_digest(secret_digest(secret), self._digest)
            scope["state"] = {"holds_secret": holds_secret}
            if holds_secret:
                scope["path"] = f"/{route}"
            elif not (scope["path"] in _PROBES or self._is_scraper(Request(scope))):
                app = error_response(_refusal(Request(scope)))
        await app(scope, receive, send)

    def _is_scraper(self, request: Request) -> bool:
        sent = secret_digest(request.headers.get("authorization", ""))
        is_right = hmac.compare_digest(sent, secret_digest(f"Bearer {self._metrics_token}"))
        return request.scope["path"] == "/metrics" and bool(self._metrics_token) and is_right


def wrong_service() -> TransientError:
    """The error for a caller with a stale address: a stopped service's port can pass to another."""
    return TransientError(
        "wrong_service",
        "This address does not serve that submission.",
        "Run `audition up`, and read the endpoint from `audition show`.",
    )


def _refusal(request: Request) -> AuditionError:
    if SUBMISSION_HEADER in request.headers:
        return wrong_service()
    return RefusedError(
        "secret_missing",
        "The address lacks this service's secret.",
        "Use the whole `endpoint` that `audition show` prints, followed by the route.",
    )
