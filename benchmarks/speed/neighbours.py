"""Two services on one machine, as a battle uses them, beside one that has it to itself."""

import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from audition.base.home import Home
from audition.base.naming import ServiceId
from audition.prompting.chat import ChatRequest
from audition.runtime import LocalRuntime
from audition.runtime.caller import ServiceCaller
from audition.storage import FolderStore
from audition.submission import GenerationParams
from benchmarks.speed.figures import Figure, Measures, in_turn, ratios
from benchmarks.speed.programs.working import OUTPUT_TOKENS
from benchmarks.speed.workshop import Workshop
from tests.support.artifacts import listed_in, service_spec
from tests.support.scripted import SECRET
from tests.support.stack import eventually

PROMPT_TOKENS = 128
PARAMS = GenerationParams(stopping_words=[], max_output_tokens=OUTPUT_TOKENS)
# A service that takes no turns, and spins for as long as OpenMP does by itself.
UNSHARED = {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))), "GOMP_SPINCOUNT": "300000"}


def neighbours(shop: Workshop, rounds: int) -> list[Figure]:
    def asking(number: int, *services: ServiceCaller) -> Measures:
        request = ChatRequest(seed=1).followed_by("User", shop.prompt(number, PROMPT_TOKENS))
        began = time.perf_counter()
        with ThreadPoolExecutor(len(services)) as pool:
            list(pool.map(lambda service: service.chat(request, 600), services))
        return {"seconds": time.perf_counter() - began}

    with shop.scratch() as scratch:
        runtime = LocalRuntime(Home(scratch))
        with (
            _service(shop, runtime, "first_v1") as first,
            _service(shop, runtime, "second_v1") as second,
            _service(shop, runtime, "unshared_v1", **UNSHARED) as third,
        ):
            for service in (first, second, third):
                asking(rounds, service)
            both, alone, unshared = (
                series["seconds"]
                for series in in_turn(
                    rounds,
                    lambda number: asking(number, first, second),
                    lambda number: asking(number, first),
                    lambda number: asking(number, third),
                )
            )
    return [
        Figure("One alone, s", alone),
        Figure("Two at once, s", both),
        Figure("One that shares nothing, s", unshared),
        Figure("Two at once / one alone", ratios(both, alone), at_most=2.5),
        Figure("One alone / one that shares nothing", ratios(alone, unshared), at_most=1.1),
    ]


@contextmanager
def _service(
    shop: Workshop, runtime: LocalRuntime, name: str, **environment: str
) -> Iterator[ServiceCaller]:
    # With no cache, every side can have the same prompt.
    fields = {"id": ServiceId(name, 1), "prefix_cache_mb": 0}
    with tempfile.TemporaryDirectory() as store:
        fields["variants_uri"] = listed_in(FolderStore(Path(store)), name, generation_params=PARAMS)
        with patch.dict(os.environ, environment):
            address = runtime.create(service_spec(shop.artifact.as_uri(), **fields))
        try:
            with ServiceCaller(f"{address}/{SECRET}", name) as service:
                eventually(service.is_ready)
                yield service
        finally:
            runtime.delete(ServiceId(name, 1))
