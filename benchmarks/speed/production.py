"""What our server adds, as it runs in production, in front of an engine that answers at once."""

import asyncio
import json
import os
import shlex
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import aiohttp
import psutil

from audition.base.home import Home
from audition.prompting.chat import ChatRequest
from audition.prompting.vocabulary import Vocabulary
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.serving.completion import CompletionRequest, Ending
from audition.serving.vllm import request_body
from audition.storage import FolderStore
from audition.submission import GenerationParams
from benchmarks.speed.figures import Figure, Measures, in_turn
from benchmarks.speed.programs.working import OUTPUT_TOKENS
from benchmarks.speed.serving import BEST_OF, PROMPT_TOKENS
from benchmarks.speed.workshop import PROGRAMS, Workshop
from tests.support.artifacts import listed_in, service_spec
from tests.support.scripted import SECRET
from tests.support.stack import eventually

PARAMS = GenerationParams(best_of=BEST_OF, max_output_tokens=OUTPUT_TOKENS)
CALLERS, SECONDS, PROMPTS = 16, 4, 50


def production(shop: Workshop, rounds: int) -> list[Figure]:
    vocabulary = Vocabulary.load(shop.artifact)
    prompts = [shop.prompt(number, PROMPT_TOKENS) for number in range(PROMPTS)]
    chats = [ChatRequest().followed_by("User", text).model_dump_json() for text in prompts]
    ending = Ending(
        vocabulary.continuation, set(vocabulary.special.values()), PARAMS.stopping_words
    )
    bodies = [
        json.dumps(request_body(CompletionRequest(vocabulary.encode(p), PARAMS, None, ending)))
        for p in prompts
    ]
    with shop.scratch() as scratch:
        (scratch / "answer.json").write_text(json.dumps(_answer(vocabulary, prompts)))
        with _service(shop, scratch) as (ours, engine):
            (server,) = [
                p for p in psutil.Process().children() if "audition.serving" in p.cmdline()
            ]
            _load(f"{ours}/chat", chats, server)
            we, direct = in_turn(
                rounds,
                lambda _: _load(f"{ours}/chat", chats, server),
                lambda _: _load(f"{engine}/v1/completions", bodies, server),
            )
    added = [a - b for a, b in zip(we["p50"], direct["p50"], strict=True)]
    return [
        Figure("Through our server, p50, ms", we["p50"]),
        Figure("The engine directly, p50, ms", direct["p50"]),
        Figure("Added, ms", added, at_most=10),
        Figure(f"Requests a second, from {CALLERS} callers", we["rate"], at_least=200),
        Figure("Our server's CPU time for each of those, ms", we["cpu"]),
    ]


def _answer(vocabulary: Vocabulary, texts: list[str]) -> dict[str, object]:
    """With the fields that vLLM sends, each choice's copy of the prompt among them."""
    choices = []
    for index, text in enumerate(texts[:BEST_OF]):
        ids = vocabulary.encode(text.replace("\n", " "))[:OUTPUT_TOKENS]
        tokens = [vocabulary.continuation([id_]) for id_ in ids]
        chances = [-1 / (n + 3) for n in range(len(ids))]
        logprobs = {
            "text_offset": list(range(len(ids))),
            "token_logprobs": chances,
            "tokens": tokens,
            "top_logprobs": [{token: p} for token, p in zip(tokens, chances, strict=True)],
        }
        choice = {"index": index, "text": "".join(tokens), "logprobs": logprobs, "token_ids": ids}
        choices.append(choice | {"prompt_token_ids": vocabulary.encode(texts[0])})
    return {"choices": choices}


@contextmanager
def _service(shop: Workshop, scratch: Path) -> Iterator[tuple[str, str]]:
    """Our server's address, and its engine's."""
    engine = shlex.join([sys.executable, str(PROGRAMS / "instant_engine.py"), str(scratch)])
    (scratch / "vllm").write_text(f'#!/bin/sh\nexec {engine} "$@"\n')
    (scratch / "vllm").chmod(0o755)
    variants = listed_in(FolderStore(scratch), generation_params=PARAMS)
    spec = service_spec(shop.artifact.as_uri(), engine="vllm", variants_uri=variants)
    runtime = LocalRuntime(Home(scratch))
    with patch.dict(os.environ, PATH=f"{scratch}{os.pathsep}{os.environ['PATH']}"):
        url = f"{runtime.create(spec)}/{SECRET}"
    try:
        with ServiceCaller(url, "m_v1") as caller:
            eventually(caller.is_ready)
        yield url, (scratch / "url").read_text()
    finally:
        runtime.delete(spec.id)


def _load(url: str, bodies: list[str], server: psutil.Process) -> Measures:
    """The latency of one caller alone, then the rate of many. Any answer but 200 ends the run."""

    async def caller(http: aiohttp.ClientSession, seconds: float) -> list[float]:
        latencies, end = [], time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            async with http.post(url, data=bodies[len(latencies) % len(bodies)]) as answer:
                await answer.read()
            latencies.append(time.perf_counter() - began)
        return latencies

    async def measure() -> Measures:
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            alone, began = await caller(http, 1), time.perf_counter()
            spent = sum(server.cpu_times()[:2])
            crowd = await asyncio.gather(*(caller(http, SECONDS) for _ in range(CALLERS)))
            rate = sum(map(len, crowd)) / (time.perf_counter() - began)
            cpu = (sum(server.cpu_times()[:2]) - spent) / sum(map(len, crowd))
        return {"p50": 1000 * statistics.median(alone), "rate": rate, "cpu": 1000 * cpu}

    return asyncio.run(measure())
