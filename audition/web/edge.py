"""What every request passes: the limit on its body, and the headers on its response."""

import asyncio

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from audition.base.errors import RefusedError
from audition.web.failures import respond
from audition.web.gateway import gateway_of

BODY_SECONDS = 30
CARD_PATH = "/characters/read"
"""This route takes a larger body, so it reads that itself, once the key is accepted."""

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Edge:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, unread, answered = Request(scope, receive), list[Message](), False

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_headers(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            # No other method reads a body.
            if request.method == "POST" and scope["path"] != CARD_PATH:
                unread.append({"type": "http.request", "body": await _body(request)})
            await self._app(scope, receive_again, send_with_headers)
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
    body, declared = bytearray(), int(request.headers.get("content-length") or 0)
    try:
        async with asyncio.timeout(BODY_SECONDS):
            chunks = request.stream()
            while max(declared, len(body)) <= most:
                if (chunk := await anext(chunks, None)) is None:
                    return bytes(body)
                body += chunk
            while draining and await anext(chunks, None) is not None:
                pass
    except TimeoutError:
        if max(declared, len(body)) > most:
            return None
        raise RefusedError(
            "request_malformed", f"The body did not arrive in {BODY_SECONDS} s.", "Send it again."
        ) from None
    return None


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
