"""The profiler's figures, over HTTP and in real time, as ratios to those of a known service."""

import argparse
import asyncio
import json
import threading

import uvicorn

from audition.base.processes import bind_loopback, url_of
from audition.prompting.chat import ChatRequest, Reply
from audition.runtime.caller import ServiceCaller
from audition.scoring.profiler import sweep, throughput_at
from audition.serving.app import ChatApp
from audition.serving.spec import Variant
from audition.serving.variants import ServedVariants
from audition.submission import GenerationParams
from tests.support.scripted import SECRET, listing, spec_of, variant_of

SECONDS, CAPACITY, LEVELS, TARGET = 0.5, 4, (1, 2, 4, 8, 16), 1.2


class KnownService:
    """It works on CAPACITY requests at once, for SECONDS each, and the rest wait their turn."""

    alive = True

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(CAPACITY)

    def responder(self, variant: Variant) -> "KnownService":
        return self

    async def watch(self) -> None:
        pass

    async def reply(self, request: ChatRequest, caller: str, on_text: object) -> Reply:
        async with self._places:
            await asyncio.sleep(SECONDS)
        return Reply(model_input="", model_output="Hello.", candidates=[])


class Alone:
    def wait_for_quiet(self) -> None:
        pass

    def have_stirred(self) -> bool:
        return False


def measure() -> dict[str, dict[str, float]]:
    variant = variant_of("known", generation_params=GenerationParams())
    app = ChatApp(spec_of(), ServedVariants(lambda: listing(variant)))
    app.models = KnownService()
    server, listener = uvicorn.Server(uvicorn.Config(app.asgi, log_level="error")), bind_loopback()
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    with ServiceCaller(f"{url_of(listener)}/{SECRET}", "known") as service:
        levels = list(sweep(lambda chat: service.chat(chat, 60), LEVELS, 8, TARGET, Alone()))
    ratios = {}
    for level in levels:
        latency = SECONDS * max(1, level.concurrency / CAPACITY)
        ratios[f"{level.concurrency} at once"] = {
            "throughput": level.throughput / (level.concurrency / latency),
            **{name: getattr(level, name) / latency for name in ("mean", "p50", "p90")},
        }
    at_target = (throughput_at(levels, TARGET) or 0) / (CAPACITY / SECONDS)
    return {**ratios, "at the target": {"throughput": at_target}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json, results = parser.parse_args().json, measure()
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for place, ratios in results.items():
        print(f"{place:14}", "  ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items()))


if __name__ == "__main__":
    main()
