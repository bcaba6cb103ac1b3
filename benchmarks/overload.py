"""A real chat service under ten times the callers that it has places for."""

import argparse
import asyncio
import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import aiohttp
import psutil

from audition import Client
from audition.base.home import OWNER_VARIABLE
from audition.base.processes import marked

RUNNING, QUEUED, BEST_OF, SPELLS = 4, 16, 16, 4
CALLERS = 10 * (RUNNING + QUEUED)
CHAT = {"chat_history": [{"sender": "User", "message": "Tell me about your day."}]}


async def crowd(url: str, callers: int, seconds: float) -> dict[str, list[float]]:
    """Each calls again at once, or when `Retry-After` says. Latencies, by outcome."""
    outcomes, end = defaultdict(list), time.monotonic() + seconds

    async def caller(http: aiohttp.ClientSession, delay: float) -> None:
        await asyncio.sleep(delay)
        while (began := time.monotonic()) < end:
            try:
                async with http.post(f"{url}/chat", json=CHAT) as answer:
                    await answer.read()
                outcome, pause = str(answer.status), int(answer.headers.get("Retry-After", 0))
            except aiohttp.ClientError as error:
                outcome, pause = type(error).__name__, 1
            outcomes[outcome if outcome != "429" or pause else "429 bare"] += [
                time.monotonic() - began
            ]
            await asyncio.sleep(pause)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(caller(http, n / callers) for n in range(callers)))
    return outcomes


def measure(url: str, service: psutil.Process, seconds: float) -> dict[str, object]:
    asyncio.run(crowd(url, RUNNING + QUEUED, seconds))
    at_capacity, memory, outcomes = service.memory_info().rss, [], defaultdict(list)
    for _ in range(SPELLS):
        for outcome, latencies in asyncio.run(crowd(url, CALLERS, seconds)).items():
            outcomes[outcome] += latencies
        memory.append(round(service.memory_info().rss / at_capacity, 3))
    refusal = statistics.quantiles(outcomes["429"], n=100)[98]
    return {
        "callers": CALLERS,
        "outcomes": {outcome: len(latencies) for outcome, latencies in outcomes.items()},
        "p99_of_refusals_to_p50_of_answers": round(refusal / statistics.median(outcomes["200"]), 4),
        "memory_after_each_spell_to_that_at_capacity": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    parser.add_argument("--seconds", type=float, default=15, help="of each spell")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        client = Client(home=home)
        try:
            fields = {"best_of": BEST_OF, "max_output_tokens": 8, "follow_ups": False}
            url = client.wait(client.deploy(arguments.model, **fields)).require_endpoint()
            ours = marked(OWNER_VARIABLE, str(Path(home).resolve()))
            (service,) = [each for each in ours if "/services/" in each.cwd()]
            print(json.dumps(measure(url, service, arguments.seconds), indent=2))
        finally:
            client.down()


if __name__ == "__main__":
    main()
