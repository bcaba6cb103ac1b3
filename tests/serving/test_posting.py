import asyncio

from fastapi import FastAPI, Request

from audition.serving.posting import Poster
from tests.support.scripted import served


def test_requests_run_side_by_side_and_later_ones_reuse_their_connections(monkeypatch):
    monkeypatch.setattr("audition.serving.posting._LIMITS.keepalive_expiry", None)
    app, together = FastAPI(), asyncio.Barrier(3)

    @app.post("/")
    async def port(request: Request):
        await together.wait()
        return request.client.port

    async def ports(poster):
        answers = await asyncio.gather(*(poster.post(b"{}") for _ in range(3)))
        return {answer.json() for answer in answers}

    with served(app) as url, asyncio.Runner() as loop:
        poster = Poster(url)
        first, second = loop.run(ports(poster)), loop.run(ports(poster))
    assert (len(first), second) == (3, first)
