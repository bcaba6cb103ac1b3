"""Runs Prefect's server for one home: `python -m audition.embedded.server --fd N`."""

import argparse
import base64
import hmac
import json
import os
import socket
from collections.abc import Mapping

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from audition.base.errors import summary
from audition.base.processes import lasting_objects
from audition.base.redaction import redact_logs
from audition.embedded.hosting import keep_claim
from audition.embedded.run_polling import HeldPolls

with lasting_objects():
    from prefect.logging import get_logger
    from prefect.server.api.server import create_app, is_client_retryable_exception

    from audition.embedded.run_creation import locking_first

logger = get_logger("audition")

_LOCAL_NAMES = ("127.0.0.1", "localhost", "[::1]")


class LocalOnly:
    """Turns away other sites' pages, which a browser would otherwise let drive this API.

    CORS only hides the answer from them: a plain POST still runs, a WebSocket is exempt, and a
    name that is re-pointed at loopback makes a page same-origin.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or is_local(Headers(scope=scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            refusal = PlainTextResponse("This server answers only its own pages.", 403)
            await refusal(scope, receive, send)


class PasswordInUrl:
    """Lets a client open an event stream with only the password in its PREFECT_API_URL.

    Such a client sends it as a header, and Prefect looks for it in the stream's first message.
    """

    def __init__(self, app: ASGIApp, auth: str) -> None:
        self._app, self._greeting = app, json.dumps({"type": "auth", "token": auth})
        self._header = b"Basic " + base64.b64encode(auth.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent = dict(scope.get("headers", ())).get(b"authorization", b"")
        is_due = scope["type"] == "websocket" and hmac.compare_digest(sent, self._header)

        async def with_greeting() -> Message:
            nonlocal is_due
            message = await receive()
            if is_due and message["type"] == "websocket.receive":
                is_due, message = False, {"type": "websocket.receive", "text": self._greeting}
            return message

        await self._app(scope, with_greeting, send)


class CauseOf503:
    """Logs why a request was answered 503, in one line.

    Prefect logs either nothing or two long tracebacks, and a busy SQLite refuses many requests.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:  # It has been answered already.
            if scope["type"] != "http" or not is_client_retryable_exception(error):
                raise
            cause = summary(getattr(error, "orig", None) or error)  # Without the query's values.
            logger.warning("Answered 503 to %s %s: %s", scope["method"], scope["path"], cause)


def is_local(headers: Mapping[str, str]) -> bool:
    host = headers.get("host", "")
    own_origin = f"http://{host}"
    return (
        host.rpartition(":")[0] in _LOCAL_NAMES and headers.get("origin", own_origin) == own_origin
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fd", type=int, required=True)
    listener = socket.socket(fileno=parser.parse_args().fd)
    redact_logs()
    keep_claim("server")
    with lasting_objects():
        api = PasswordInUrl(create_app(final=True), os.environ["PREFECT_SERVER_API_AUTH_STRING"])
    app = LocalOnly(CauseOf503(HeldPolls(locking_first(api))))
    config = uvicorn.Config(app, http="h11", log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
