"""Servers whose answers a test decides: a chat service, and a judge's endpoint."""

import asyncio
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response

from audition.base.hashing import secret_digest
from audition.base.naming import ServiceId
from audition.base.processes import bind_loopback
from audition.prompting.chat import Reply
from audition.serving.app import ChatApp
from audition.serving.spec import ServiceSpec
from audition.submission import GenerationParams

SECRET = "svc_" + "5e" * 20


@contextmanager
def served(asgi, listener=None):
    """Yields its address."""
    config = uvicorn.Config(asgi, log_level="critical", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with listener or bind_loopback() as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield "http://{}:{}".format(*listener.getsockname())
        finally:
            server.should_exit = True
            thread.join()


def spec_of(submission_id, **fields):
    return ServiceSpec(
        id=ServiceId(submission_id, 1),
        installation="0a1b2c3d",
        secret_digest=secret_digest(SECRET),
        model_uri="",
        reward_uri=None,
        formatter="pygmalion",
        reward_formatter="pygmalion",
        **{"generation_params": GenerationParams(best_of=4)} | fields,
    )


class ScriptedService:
    """The real routes. `say` gives the text, or None to hang for as long as it gives None."""

    alive = True

    def __init__(self, submission_id, say, **fields):
        self.say, self.asked, self.at_once, self.most_at_once = say, Counter(), 0, 0
        self.app = ChatApp(spec_of(submission_id, **fields))
        self.app.replier, self.callers = self, []

    @contextmanager
    def serving(self):
        """Yields its endpoint."""
        with served(self.app.asgi) as address:
            yield f"{address}/{SECRET}"

    async def reply(self, request, caller):
        self.callers.append(caller)
        self.asked[request.bot_name] += 1
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            while (text := self.say(request)) is None:
                await asyncio.sleep(0.01)
        finally:
            self.at_once -= 1
        return Reply(model_input="", model_output=text, candidates=[], finish_reason="stop")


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
