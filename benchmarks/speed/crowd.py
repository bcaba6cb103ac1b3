"""Whole commands with 10,000 submissions and a million votes, beside a tenth of that."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pydantic_core

import audition
from audition.base.home import Home
from audition.base.polling import answers, wait_until
from audition.base.processes import Detached, bind_loopback
from audition.embedded.control import Stack
from audition.operations.saved_blocks import SavedBlocks
from audition.registry import Database, Registry
from audition.registry.database import REVISION
from audition.registry.tables import now
from audition.storage.folder import folder_of
from benchmarks.long_arena import fill
from benchmarks.speed.figures import Figure, Measures, Series, in_turn, ratios
from benchmarks.speed.workshop import PROGRAMS, Workshop
from tests.support.services import serve

FEW, MANY = 1000, 10_000
VOTED = "leaderboard after a vote"
# Each command whose output grows with the registry, and the call that gets its result.
GROWING = {
    "list": lambda client: client.list_briefly(),
    "list --all": lambda client: client.list_briefly(torndown=True),
    "list --json": lambda client: client.list(),
    "leaderboard": lambda client: client.leaderboard(with_replies=False),
}
_ARTIFACT_FILES = ("config.json", "manifest.json", "model.safetensors", "tokenizer.json")


def crowd(shop: Workshop, rounds: int) -> list[Figure]:
    with ExitStack() as running:
        homes = [running.enter_context(installation(shop, count)) for count in (FEW, MANY)]
        few, many = in_turn(rounds, *(partial(turn, home) for home in homes))
    names = [*GROWING, VOTED, "battle", "reconcile"]
    return [figure for name in names for figure in _figures(name, few, many)]


def _figures(name: str, few: Series, many: Series) -> Iterator[Figure]:
    """The aim is twice the time, once what a longer output alone adds has been taken off."""
    alone = f"{'leaderboard' if name == VOTED else name}, output alone"
    growth = ratios(many[name], few[name])
    yield Figure(f"{name}: seconds with {MANY:,}", many[name])
    yield Figure(f"  / with {FEW:,}", growth, at_most=None if alone in many else 2)
    if alone in many:
        yield Figure("  / its output alone", ratios(many[name], many[alone]))
        rest = [t - (a - b) for t, a, b in zip(many[name], many[alone], few[alone], strict=True)]
        label = f"  less what the longer output adds / with {FEW:,}"
        yield Figure(label, ratios(rest, few[name]), at_most=2)


def turn(home: Home, _: int) -> Measures:
    """Each command is a new process. A battle follows the last turn's vote."""
    seconds = {}
    for name in GROWING:
        seconds[name], _ = _run(home, "-m", "audition", *name.split())
        alone = PROGRAMS / "output_alone.py", _result_file(home, name)
        seconds[f"{name}, output alone"], _ = _run(home, *alone, *name.split())
    seconds["battle"], battle = _run(home, "-m", "audition", "battle", "Hello.", "--json")
    audition.Client(home=home.root).vote(json.loads(battle)["battle_id"], "a")
    seconds[VOTED], _ = _run(home, "-m", "audition", "leaderboard")
    seconds["reconcile"], outcome = _run(home, "-m", "audition", "reconcile", "--json")
    if repairs := json.loads(outcome)["actions"]:
        sys.exit(f"There should have been nothing to repair: {repairs[0]}")
    return seconds


@contextmanager
def installation(shop: Workshop, count: int) -> Iterator[Home]:
    """Yield a home whose stack is up, with a copy of the kept registry and its last models."""
    kept = shop.kept(f"crowd-{count}-{REVISION}", partial(_build, count))
    with shop.scratch() as folder:
        (home := Home.locate(folder)).create()
        shutil.copy(kept / "registry.db", home.registry_file)
        registry = Registry(Database.of(home))
        stack = Stack(home, registry)
        try:
            api = stack.start()
            for flow in ("auto-deactivate", "reconcile"):  # Their runs would take the cores.
                api.call("POST", f"/deployments/{api.deployment(flow)['id']}/pause_deployment")
            _store_artifacts(registry, folder_of(SavedBlocks(home, api).store().root_uri))
            _deploy(home, registry, (kept / "deployed.txt").read_text().split())
            client = audition.Client(home=home.root)
            client.reconcile()  # It deletes what has expired since the registry was built.
            for name, call in GROWING.items():
                _result_file(home, name).write_bytes(pydantic_core.to_json(call(client)))
            yield home
        finally:
            stack.stop()


def _build(count: int, folder: Path) -> None:
    folder.mkdir()
    deployed = fill(Registry(Database.in_file(folder / "registry.db")), count)
    (folder / "deployed.txt").write_text("\n".join(deployed))


def _store_artifacts(registry: Registry, root: Path) -> None:
    for build in registry.upkeep.ledger(now()).builds.values():
        (root / build.prefix).mkdir(parents=True)
        for name in _ARTIFACT_FILES:
            (root / build.prefix / name).touch()


def _deploy(home: Home, registry: Registry, names: list[str]) -> None:
    """Deploy these submissions again, on one service that the local runtime takes for its own."""
    (folder := home.services / "scripted/1-chat").mkdir(parents=True)
    (folder / "spec.json").write_text(json.dumps({"installation": registry.facts.label()}))
    env = {**os.environ, **home.environment, "PYTHONPATH": str(PROGRAMS.parents[2])}
    files = {"record": folder / "process.json", "log": folder / "service.log"}
    with bind_loopback() as listener:
        program = "benchmarks.speed.programs.scripted_service"
        url = Detached.start(program, names, env=env, listener=listener, **files).url
    endpoints = [f"{url}/svc_{n:040x}" for n in range(len(names))]
    if not wait_until(lambda: answers(f"{endpoints[0]}/ready"), every=0.1, seconds=60):
        sys.exit(f"The scripted service has failed:\n{files['log'].read_text()}")
    for name, endpoint in zip(names, endpoints, strict=True):
        serve(registry, registry.submissions.reopen(name, actor="me"), "scripted", 0, endpoint)


def _result_file(home: Home, command: str) -> Path:
    return home.root / f"{command}.json"


def _run(home: Home, *words: str | Path) -> tuple[float, bytes]:
    env, began = {**os.environ, "AUDITION_HOME": str(home.root)}, time.perf_counter()
    done = subprocess.run([sys.executable, *words], env=env, capture_output=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} has failed:\n{done.stderr.decode()[-4000:]}")
    return seconds, done.stdout
