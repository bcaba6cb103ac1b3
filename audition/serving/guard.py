"""Lets in only those who hold a variant's secret, which is the first part of each path."""

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from audition.base.errors import AuditionError, RefusedError, TransientError
from audition.base.metrics_token import is_scraper
from audition.serving.responses import error_response
from audition.serving.spec import SUBMISSION_HEADER
from audition.serving.variants import ServedVariants

_PROBES = ("/health", "/ready")


class Guard:
    """Takes the secret off the path, and sets `request.state.variant` to its variant or None."""

    def __init__(self, app: ASGIApp, variants: ServedVariants) -> None:
        self._app, self._variants = app, variants

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":  # There is no WebSocket route to guard.
            secret, _, route = scope["path"].removeprefix("/").partition("/")
            variant = await self._variants.find(secret)
            scope["state"] = {"variant": variant}
            if variant:
                scope["path"] = f"/{route}"
            elif not (scope["path"] in _PROBES or _is_scrape(Request(scope))):
                is_blind = self._variants.is_unreadable and secret.startswith("svc_")
                app = error_response(_store_away() if is_blind else _refusal(Request(scope)))
        await app(scope, receive, send)


def _is_scrape(request: Request) -> bool:
    return request.scope["path"] == "/metrics" and is_scraper(request.headers.get("authorization"))


def wrong_service() -> TransientError:
    """The error for a caller with a stale address: a stopped service's port can pass to another."""
    return TransientError(
        "wrong_service",
        "This address does not serve that submission.",
        "Run `audition up`, and read the endpoint from `audition show`.",
    )


def _store_away() -> TransientError:
    return TransientError(
        "not_ready",
        "The service has yet to reach the store, which says what it serves.",
        "Try again shortly. If it lasts, the operator's `audition status` says why.",
    )


def _refusal(request: Request) -> AuditionError:
    if SUBMISSION_HEADER in request.headers:
        return wrong_service()
    return RefusedError(
        "secret_missing",
        "The address lacks the secret of a submission that this service serves.",
        "Use the whole `endpoint` that `audition show` prints, followed by the route.",
    )
