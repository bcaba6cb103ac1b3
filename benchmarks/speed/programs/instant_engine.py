"""Takes `vllm serve`'s place, and gives every request the same answer, at once."""

import sys
from pathlib import Path

from aiohttp import web


def main(folder: Path, host: str, port: int) -> None:
    answer = (folder / "answer.json").read_bytes()

    async def respond(request: web.Request) -> web.Response:
        await request.read()
        return web.Response(body=answer, content_type="application/json")

    app = web.Application()
    app.add_routes([web.get("/health", respond), web.post("/v1/completions", respond)])
    (folder / "url").write_text(f"http://{host}:{port}")
    web.run_app(app, host=host, port=port, access_log=None, print=None)


if __name__ == "__main__":
    options = dict(each[2:].split("=") for each in sys.argv[2:] if "=" in each)
    main(Path(sys.argv[1]), options["host"], int(options["port"]))
