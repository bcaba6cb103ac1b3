"""What every request passes: the limit on its body, the gate, and the headers on its response."""

import asyncio
from contextlib import nullcontext

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from audition.base.errors import RefusedError
from audition.web.failures import respond
from audition.web.gateway import gateway_of

BODY_SECONDS = 30
CARD_PATH = "/characters/read"
"""This route takes a larger body, so it reads that itself, once the key is accepted."""

_PROBES = ("/health", "/ready", "/metrics")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
NOT_KEPT = Headers(_HEADERS | {"Cache-Control": "no-store"}).raw
# A browser asks by the ETag whether its copy still holds, so it never runs an old release's script.
_KEPT = Headers(_HEADERS | {"Cache-Control": "no-cache"}).raw


class Edge:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, answered = Request(scope, receive), False
        path, gate = scope["path"], (await gateway_of(request)).gate

        async def send_with_headers(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                is_kept = path.startswith("/static/") and message["status"] < 400
                message["headers"] = [*message["headers"], *(_KEPT if is_kept else NOT_KEPT)]
            await send(message)

        try:
            # No other method reads a body.
            if request.method == "POST" and path != CARD_PATH:
                scope["state"]["body"] = await _body(request)
            # Only now, or callers with no key could hold every place by sending slowly.
            async with nullcontext() if path in _PROBES else gate:
                await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            return None
        except Exception as error:
            if answered:
                raise
            await (await respond(request, error))(scope, receive, send_with_headers)


async def read_body(request: Request, most: int, *, draining: bool = False) -> bytes | None:
    """Read the body, or return None if it has over `most` bytes.

    It is counted as it arrives, since a chunked one declares no length. If `draining`, the rest of
    a body that is too large is read and dropped, up to the same deadline.
    """
    body, declared, more = bytearray(), int(request.headers.get("content-length") or 0), True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more and (draining or max(declared, len(body)) <= most):
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                more = message.get("more_body", False)
                if max(declared, len(body)) <= most:
                    body += message.get("body", b"")
    except TimeoutError:
        if max(declared, len(body)) <= most:
            late = f"The body did not arrive in {BODY_SECONDS} s."
            raise RefusedError("request_malformed", late, "Send it again.") from None
    return bytes(body) if max(declared, len(body)) <= most else None


async def _body(request: Request) -> bytes:
    most = (await (await gateway_of(request)).limits.get()).max_body_bytes
    body = await read_body(request, most)
    if body is None:
        raise RefusedError(
            "request_too_large",
            f"The body is larger than the {most:,} bytes that the gateway takes.",
            "Send less, such as only the recent part of the chat history.",
        )
    return body
