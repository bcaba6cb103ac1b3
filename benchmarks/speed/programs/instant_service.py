"""Takes the place of two chat services and of Prefect. One answers at once, and one slowly."""

import asyncio
import json
import socket
import sys

from aiohttp import web


def main(fd: int, reply: str, limits: dict[str, int], slow_seconds: float) -> None:
    answer = reply.encode()

    async def chat(request: web.Request) -> web.Response:
        await request.read()
        if request.match_info["pace"] == "slow":
            await asyncio.sleep(slow_seconds)
        return web.Response(body=answer, content_type="application/json")

    async def block(_: web.Request) -> web.Response:
        return web.json_response({"data": limits})

    app = web.Application()
    app.router.add_post("/{pace}/chat", chat)
    app.router.add_get("/api/block_types/slug/audition-gateway/{rest:.*}", block)
    web.run_app(app, sock=socket.socket(fileno=fd), backlog=2048, access_log=None, print=None)


if __name__ == "__main__":
    main(int(sys.argv[-1]), **json.loads(sys.argv[1]))
