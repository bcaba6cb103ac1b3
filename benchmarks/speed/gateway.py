"""One gateway process beside a bare proxy, and at ten times the load that it can carry.

The gateway, its keys and its SQLite registry are real. A stand-in answers for the model's service.
"""

import gc
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from audition.base.home import Home
from audition.base.limits import Limits
from audition.base.processes import LOOPBACK, allow_many_open_files, bind_loopback
from audition.prompting.chat import Candidate, Reply
from audition.records.channels import Lineup, Member
from audition.registry import Database, Registry
from audition.registry.channels import NewLineup
from audition.submission import Submission
from benchmarks.speed.figures import Figure, Measures, Series, in_turn, ratios
from benchmarks.speed.traffic import Callers, request_bytes
from benchmarks.speed.workshop import PROGRAMS, Workshop
from tests.support.services import serve

CALLERS, SECONDS = 32, 3
OVERLOAD, OVERLOAD_SECONDS, SLOW_SECONDS = 10, 8, 2
# Every request is still counted against them.
RATES = {"requests_per_minute": 10**9, "voter_requests_per_minute": 10**9}

MEMORY = "You are Ada, who runs a small second-hand bookshop. You answer warmly. " * 4
LINE = "What kind of book is best for a rainy afternoon, when there is nothing else to do?"
TURNS = [(("User", "user"), ("Bot", "assistant"))[number % 2] for number in range(9)]
CHAT = {"memory": MEMORY, "chat_history": [{"sender": who, "message": LINE} for who, _ in TURNS]}
MESSAGES = [{"role": "system", "content": MEMORY}]
MESSAGES += [{"role": role, "content": LINE} for _, role in TURNS]
REPLY = Reply(
    model_input=MEMORY + "".join(f"\n{who}: {LINE}" for who, _ in TURNS),
    model_output=LINE,
    candidates=[Candidate(text=LINE, score=-n / 3, finish_reason="stop") for n in range(4)],
    finish_reason="stop",
    input_tokens=280,
    output_tokens=20,
)


@dataclass(frozen=True)
class Listening:
    process: psutil.Process
    port: int


def gateway(shop: Workshop, rounds: int) -> list[Figure]:
    allow_many_open_files()
    gc.freeze()  # A collection among torch's objects would hold up the traffic.
    setup = {"reply": REPLY.model_dump_json(), "limits": RATES, "slow_seconds": SLOW_SECONDS}
    with shop.scratch() as scratch, ExitStack() as running:
        engine = running.enter_context(_started(PROGRAMS / "instant_service.py", json.dumps(setup)))
        url = f"http://{LOOPBACK}:{engine.port}"
        routes, slow = _requests(Home(scratch), url)
        environment = {"AUDITION_HOME": str(scratch), "PREFECT_API_URL": f"{url}/api"}
        start = partial(_started, "-m", "audition.web", "--fd", **environment)
        with start() as ours, _started(PROGRAMS / "bare_proxy.py", f"{url}/instant") as proxy:
            sides = [(proxy, request_bytes("POST", "/chat", body=json.dumps(CHAT)))]
            sides += [(ours, request) for request in routes.values()]
            for side in sides:
                _capacity(*side, seconds=0.5)
            bare, *by_route = in_turn(rounds, *(lambda _, s=s: _capacity(*s) for s in sides))

        def overload(request: bytes, capacity: float) -> Measures:
            with start() as new:  # Or its memory would have grown in an earlier turn.
                for first in (routes["A model's chat"], request_bytes("GET", "/ready")):
                    _capacity(new, first, seconds=0, callers=1)
                return _overload(new, request, capacity)

        instant, piled = in_turn(
            rounds,
            lambda number: overload(routes["A model's chat"], by_route[0]["rate"][number]),
            lambda _: overload(slow, Limits().max_open_requests / SLOW_SECONDS),
        )
    figures = [Figure(f"A bare proxy, requests a second from {CALLERS} callers", bare["rate"])]
    for name, we in zip(routes, by_route, strict=True):
        figures += [
            Figure(f"{name}, requests a second", we["rate"]),
            Figure("  to the bare proxy's", ratios(we["rate"], bare["rate"]), at_least=0.5),
        ]
    return [
        *figures,
        *_overload_figures("Overloaded, with an instant engine", instant),
        *_overload_figures(f"Overloaded, with an engine that takes {SLOW_SECONDS} s", piled),
    ]


def _overload_figures(title: str, found: Series) -> list[Figure]:
    return [
        Figure(f"{title}: sent a second", found["sent"]),
        Figure("  to its capacity", ratios(found["sent"], found["capacity"])),
        Figure("  replies a second, to its capacity", ratios(found["good"], found["capacity"])),
        Figure("  a reply, p50, ms", found["reply"]),
        Figure("  a 503 `gateway_busy` with Retry-After, p50, ms", found["p50"]),
        Figure("  the same, p99, ms", found["p99"]),
        Figure("  requests with any other answer, or none", found["other"], at_most=0),
        Figure("  the slowest /health, ms", found["health"]),
        Figure("  the slowest /ready, ms", found["ready"]),
        Figure("  resident memory before, MB", found["before"]),
        Figure("  its peak, to that", ratios(found["peak"], found["before"])),
        Figure("  its peak, to the first half's", ratios(found["peak"], found["half"])),
    ]


def _requests(home: Home, engine: str) -> tuple[dict[str, bytes], bytes]:
    """Fill a registry. Returns a request for each route, and one for the slow model."""
    registry = Registry(Database.of(home))
    registry.database.migrate()

    def deploy(pace: str) -> str:
        submission = Submission(model_repo=f"o/{pace}")
        ticket = registry.submissions.register(submission, actor="dev", remote=True)
        serve(registry, ticket, endpoint=f"{engine}/{pace}")
        return ticket.submission_id

    def post(path: str, key: str, **body: object) -> bytes:
        return request_bytes("POST", path, key, json.dumps(body))

    model, slow = deploy("instant"), deploy("slow")
    lineup = Lineup(members=[Member(submission_id=model, weight=1)])
    registry.channels.change("app", NewLineup(lineup, "set", "to be measured"), actor="operator")
    developer, app = (registry.keys.create("dev", role).key for role in ("developer", "app"))
    openai = partial(post, "/v1/chat/completions", messages=MESSAGES)
    routes = {
        "A model's chat": post(f"/models/{model}/chat", developer, **CHAT),
        "A channel's chat": post("/channels/app/chat", app, **CHAT, user_id="u-17"),
        "OpenAI's route to a model": openai(developer, model=model),
        "OpenAI's route to a channel": openai(app, model="app", user="u-17"),
    }
    registry.database.close()
    return routes, post(f"/models/{slow}/chat", developer, **CHAT)


@contextmanager
def _started(*arguments: str | Path, **environment: str) -> Iterator[Listening]:
    """Run a Python program, whose last argument is a listening socket."""
    with bind_loopback() as listener:
        command = [sys.executable, *arguments, str(listener.fileno())]
        options = {"pass_fds": [listener.fileno()], "env": os.environ | environment}
        port, process = listener.getsockname()[1], subprocess.Popen(command, **options)
    with process:
        try:
            yield Listening(psutil.Process(process.pid), port)
        finally:
            process.terminate()


def _capacity(
    server: Listening, request: bytes, seconds: float = SECONDS, callers: int = CALLERS
) -> Measures:
    """Any answer but 200 ends the run."""
    traffic, began = Callers(server.port, request), time.perf_counter()
    traffic.closed_loop(callers, seconds)
    rate = traffic.sent / (time.perf_counter() - began)
    if len(traffic.seconds[200]) < traffic.sent:
        sys.exit(f"{request.splitlines()[0]!r} has failed: {traffic.failures or 'no answer'}")
    time.sleep(0.6)  # A channel's last replies are stored outside the next side's turn.
    return {"rate": rate}


def _overload(server: Listening, request: bytes, capacity: float) -> Measures:
    def weigh() -> float:
        return server.process.memory_info().rss / 1e6

    def probe(path: str) -> float:
        """Ask on a new connection each time, as Kubernetes does."""
        once = Callers(server.port, request_bytes("GET", path))
        once.closed_loop(callers=1, seconds=0)
        return max(once.seconds[200], default=math.inf)

    def sampled(measure: Callable[[], float]) -> list[float]:
        values, end = [], time.monotonic() + OVERLOAD_SECONDS
        while time.monotonic() < end:
            time.sleep(0.2)
            values.append(measure())
        return values

    traffic, before = Callers(server.port, request), weigh()
    with ThreadPoolExecutor() as pool:
        watching = pool.map(sampled, [weigh, partial(probe, "/health"), partial(probe, "/ready")])
        traffic.open_loop(OVERLOAD * capacity, OVERLOAD_SECONDS)
        sizes, health, ready = watching
    replies, refusals = traffic.seconds[200], traffic.seconds[503]
    refused = sum(
        count
        for answer, count in traffic.failures.items()
        if answer.startswith(b"HTTP/1.1 503")
        and b"gateway_busy" in answer
        and b"retry-after:" in answer
    )
    percentiles = statistics.quantiles(refusals, n=100)
    return {
        "capacity": capacity,
        "sent": traffic.sent / OVERLOAD_SECONDS,
        "good": len(replies) / OVERLOAD_SECONDS,
        "reply": 1000 * statistics.median(replies),
        "p50": 1000 * percentiles[49],
        "p99": 1000 * percentiles[98],
        "other": traffic.sent - len(replies) - refused,
        "health": 1000 * max(health),
        "ready": 1000 * max(ready),
        "before": before,
        "half": max(sizes[: len(sizes) // 2]),
        "peak": max(sizes),
    }
