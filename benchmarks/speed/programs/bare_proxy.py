"""The least that a proxy on FastAPI can do: one route, which passes bytes on and parses none.

It has the gateway's HTTP parser, event loop, HTTP client and garbage collector's settings.
"""

import gc
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response
from yarl import URL


def main(fd: int, endpoint: str) -> None:
    url, headers = URL(f"{endpoint}/chat"), {"Content-Type": "application/json"}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as http:
            yield {"http": http}

    silent = {"tracing": False, "metrics": False, "logs": False}
    app = FastAPI(lifespan=lifespan, openapi_url=None, telemetry=silent)

    @app.post("/chat")
    async def chat(request: Request) -> Response:
        body = await request.body()
        async with request.state.http.post(url, data=body, headers=headers) as answer:
            return Response(await answer.read(), answer.status, media_type="application/json")

    config = uvicorn.Config(
        app, loop="asyncio", http="httptools", ws="none", log_level="warning", server_header=False
    )
    gc.freeze()
    gc.set_threshold(20_000)
    uvicorn.Server(config).run([socket.socket(fileno=fd)])


if __name__ == "__main__":
    main(int(sys.argv[-1]), sys.argv[1])
