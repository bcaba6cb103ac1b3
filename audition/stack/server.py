"""Runs Prefect's server for one home: `python -m audition.stack.server --fd N`."""

import argparse
import socket
from collections.abc import Mapping

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOCAL_NAMES = ("127.0.0.1", "localhost", "[::1]")


class LocalOnly:
    """Turns away other sites' pages, which a browser would otherwise let drive this API.

    CORS only hides the answer from them: a plain POST still runs, a WebSocket is exempt, and a
    name that is re-pointed at loopback makes a page same-origin.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope.get("headers", ())}
        if scope["type"] == "lifespan" or is_local(headers):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            refusal = PlainTextResponse("This server answers only its own pages.", 403)
            await refusal(scope, receive, send)


def is_local(headers: Mapping[str, str]) -> bool:
    host = headers.get("host", "")
    own_origin = f"http://{host}"
    return (
        host.rpartition(":")[0] in _LOCAL_NAMES and headers.get("origin", own_origin) == own_origin
    )


def main() -> None:
    from prefect.server.api.server import create_app

    parser = argparse.ArgumentParser()
    parser.add_argument("--fd", type=int, required=True)
    listener = socket.socket(fileno=parser.parse_args().fd)
    config = uvicorn.Config(
        LocalOnly(create_app(final=True)), log_level="warning", timeout_graceful_shutdown=2
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
