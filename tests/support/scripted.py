"""Servers whose answers a test decides: a chat service, and a judge's endpoint."""

import asyncio
import json
import re
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response

from audition.base.hashing import secret_digest
from audition.base.naming import ServiceId
from audition.base.processes import bind_loopback
from audition.prompting.chat import Reply
from audition.serving.app import ChatApp
from audition.serving.spec import ServiceSpec, Variant, Variants
from audition.serving.variants import ServedVariants
from audition.submission import GenerationParams

SECRET = "svc_" + "5e" * 20


class _PromptServer(uvicorn.Server):
    """Stops at once if it is idle. uvicorn's own sleeps for up to 0.2 s, whatever it is doing."""

    def __init__(self, config):
        super().__init__(config)
        self.stop = Future()

    async def main_loop(self):
        stop = asyncio.wrap_future(self.stop)
        while not stop.done():
            await self.on_tick(0)  # Renews the Date header.
            await asyncio.wait([stop], timeout=1)

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await asyncio.sleep(0.005)  # For those to close.
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
        else:
            await self.lifespan.shutdown()


@contextmanager
def served(asgi, listener=None, http="h11"):
    """Yields its address."""
    config = uvicorn.Config(asgi, http=http, log_level="critical", timeout_graceful_shutdown=1)
    server = _PromptServer(config)
    with listener or bind_loopback() as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield "http://{}:{}".format(*listener.getsockname())
        finally:
            server.stop.set_result(None)
            thread.join()


def spec_of(name="m", model_uri="file:///absent", **fields):
    defaults = {"id": ServiceId(name, 1), "installation": "0a1b2c3d", "reward_uri": None}
    return ServiceSpec(
        model_uri=model_uri, **defaults | {"variants_uri": "file:///absent"} | fields
    )


def variant_of(submission_id="m_v1", secret=SECRET, **fields):
    defaults = {
        "formatter": "pygmalion",
        "reward_formatter": "pygmalion",
        "generation_params": GenerationParams(max_input_tokens=128, max_output_tokens=8, best_of=4),
    }
    own = {"submission_id": submission_id, "epoch": 1, "secret_digest": secret_digest(secret)}
    return Variant(**own, **defaults | fields)


def listing(*variants, edition=1):
    return Variants(edition=edition, variants=variants).model_dump_json().encode()


class ScriptedService:
    """The real routes. `say` gives the text, or None to hang for as long as it gives None.

    It can also give an iterable of pieces, which are streamed. A None among them waits 10 ms.
    `listed` stands for the store's list of variants, and `replier` can be a real responder.
    """

    alive = True

    def __init__(self, submission_id, say, **fields):
        self.say, self.asked, self.at_once, self.most_at_once = say, Counter(), 0, 0
        self.listed = listing(variant_of(submission_id))
        self.app = ChatApp(spec_of(**fields), ServedVariants(lambda: self.listed))
        self.app.models, self.replier, self.callers = self, self, []

    def responder(self, variant):
        return self

    async def watch(self):
        pass

    @contextmanager
    def serving(self):
        """Yields its endpoint."""
        with served(self.app.asgi) as address:
            yield f"{address}/{SECRET}"

    async def reply(self, request, caller, on_text):
        if self.replier is not self:
            return await self.replier.reply(request, caller, on_text)
        self.callers.append(caller)
        self.asked[request.bot_name] += 1
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            while (text := self.say(request)) is None:
                await asyncio.sleep(0.01)
            if not isinstance(text, str):
                text = await _piece_by_piece(text, on_text)
        finally:
            self.at_once -= 1
        return Reply(model_input="", model_output=text, candidates=[], finish_reason="stop")


async def _piece_by_piece(pieces, on_text):
    text = ""
    for piece in pieces:
        text += piece or ""
        if piece and on_text:
            on_text(piece)
        await asyncio.sleep(0.01 if piece is None else 0)
    return text


class ScriptedJudge:
    """Fails a reply that holds `fails`. Each of `faults` replaces one answer: a status, or text."""

    def __init__(self, fails="rude", key=None):
        self.fails, self.key, self.faults, self.always, self.bodies = fails, key, [], None, []
        self.asgi = FastAPI()
        self.asgi.post("/v1/chat/completions")(self.complete)

    async def complete(self, request: Request):
        if self.key and (sent := request.headers.get("authorization")) != f"Bearer {self.key}":
            return Response(f"Wrong key: {sent}", 401)
        self.bodies.append(body := await request.json())
        instructions, record = (message["content"] for message in body["messages"])
        reply = json.loads(record)["reply"]
        said = self.always or (self.faults.pop(0) if self.faults else None)
        if isinstance(said, int):
            return Response("trouble", said, {"Retry-After": "0"})
        if callable(said):
            said = said(reply)
        verdict = {
            "case": re.search(r'"case": "(\w+)"', instructions)[1],
            "reason": "It is as it is.",
            "verdict": "fail" if self.fails in reply else "pass",
        }
        return {"choices": [{"message": {"content": said or json.dumps(verdict)}}]}
