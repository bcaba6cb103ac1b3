"""A streamed reply, from the real route to the gateway's caller."""

import asyncio
import itertools
import json
import threading
from types import SimpleNamespace

import httpx
import pytest
from starlette.responses import Response

from audition.base.errors import AuditionError, TransientError
from audition.prompting.service_request import ServiceRequest
from audition.runtime.connections import ServiceConnections
from audition.submission import GenerationParams
from tests.support.artifacts import responding, stored
from tests.support.models import save, tiny
from tests.support.scripted import ScriptedService, served
from tests.support.stack import eventually

STREAM = {"Accept": "application/x-ndjson"}
LOST = TransientError("engine_failed", "It is lost.", "Try again.")


def chat(endpoint, on_text, timeout=60, **fields):
    async def ask():
        record = SimpleNamespace(submission_id="m_v1", require_endpoint=lambda: endpoint)
        connections, request = ServiceConnections(), ServiceRequest(**fields)
        try:
            return await connections.chat(record, request, "", timeout, on_text=on_text)
        finally:
            await connections.close()

    return asyncio.run(ask())


def saying(*items):
    def say(_):
        for item in items:
            if isinstance(item, Exception):
                raise item
            yield item

    return ScriptedService("m_v1", say)


def users(endpoint):
    return httpx.get(f"{endpoint}/ready", trust_env=False).json()["users"]


def test_the_last_line_is_the_plain_answer():
    with saying("Hi", " you").serving() as endpoint, httpx.Client(trust_env=False) as http:
        plain = http.post(f"{endpoint}/chat", json={})
        stream = http.post(f"{endpoint}/chat", json={}, headers=STREAM)
    lines = [json.loads(line) for line in stream.content.splitlines()]
    assert lines == [{"text": "Hi"}, {"text": " you"}, plain.json()]
    assert stream.headers["content-type"] == STREAM["Accept"]


def test_a_piece_arrives_before_the_next_is_made():
    pieces = []

    def say(request):
        yield request.begun
        while not pieces:
            yield None
        yield "\u2028\x85\n"

    with ScriptedService("m_v1", say).serving() as endpoint:
        reply = chat(endpoint, pieces.append, begun=" Hi ")
    assert (pieces, reply.model_output) == ([" Hi ", "\u2028\x85\n"], " Hi \u2028\x85\n")


@pytest.mark.parametrize(("error", "code"), [(LOST, LOST.code), (KeyError(), "internal_error")])
@pytest.mark.parametrize(("before", "status"), [([], 500), (["Hi"], 200)])
def test_an_error_is_the_response_or_else_the_last_line(error, code, before, status):
    pieces = []
    with saying(*before, error).serving() as endpoint:
        answer = httpx.post(f"{endpoint}/chat", json={}, headers=STREAM, trust_env=False)
        with pytest.raises(AuditionError) as raised:
            chat(endpoint, pieces.append)
    assert (answer.status_code, raised.value.code, pieces) == (status, code, before)


@pytest.mark.parametrize("body", [b"", b'{"text": "Hi"}\n', b'{"text": "Hi"}\n{"model_in'])
def test_a_stream_without_its_last_line_is_a_service_that_has_gone(body):
    with served(Response(body)) as url, pytest.raises(TransientError, match="service_unreachable"):
        chat(url, print)


@pytest.mark.parametrize("items", [[None], ["more", None]], ids=["before a piece", "after"])
def test_the_timeout_covers_the_whole_reply_and_hanging_up_frees_its_place(items):
    service = ScriptedService("m_v1", lambda _: itertools.cycle(items))
    with service.serving() as endpoint:
        users(endpoint)
        with pytest.raises(TransientError, match="chat_timeout"):
            chat(endpoint, print, timeout=0.3)
        eventually(lambda: service.asked and not service.at_once and not users(endpoint))


def test_a_reader_who_does_not_read_keeps_no_place():
    said = threading.Event()

    def say(_):
        yield from ["x" * (1 << 20)] * 16  # More than the sockets hold.
        said.set()

    with (
        ScriptedService("m_v1", say).serving() as endpoint,
        httpx.stream("POST", f"{endpoint}/chat", json={}, headers=STREAM, trust_env=False),
    ):
        eventually(lambda: said.is_set() and not users(endpoint))


def test_a_real_model_streams_the_reply_that_its_seed_gives(tmp_path):
    uri = stored(save(tiny(), tmp_path / "repo"), tmp_path / "work", "none")
    params = GenerationParams(max_input_tokens=128, max_output_tokens=24, stopping_words=[])
    service, pieces = saying(), []
    with responding(uri, generation_params=params) as service.replier, service.serving() as at:
        streamed, plain = chat(at, pieces.append, seed=1), chat(at, None, seed=1)
    assert streamed.model_output == plain.model_output
    assert len(pieces) > 1
    assert plain.model_output.startswith("".join(pieces))
