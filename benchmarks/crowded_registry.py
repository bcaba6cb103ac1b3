"""Whole commands on a registry of 10,000 submissions, and as a ratio to the same on one of 10."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from audition.arena.imports import import_file
from audition.base.home import Home
from audition.embedded.control import Stack
from audition.records import Status
from audition.registry import Database, Registry, tables
from audition.submission import Submission

COMMANDS = ("list", "list --json", "leaderboard", "reconcile --dry-run")
STAGES = (
    *("register", "preflight", "convert", "download", "quantize", "upload", "measure_quality"),
    *("quality_gate", "reserve_gpus", "render_service", "create_service", "wait_until_ready"),
    "stress_check",
)
# Of each hundred. The deployed ones have no service, so each is a repair for `reconcile`.
STATUSES = [Status.DEPLOYED] * 2 + [Status.INACTIVE] * 18 + [Status.TORNDOWN] * 80


def fill(home: Home, count: int, most_rated: int = 1000) -> None:
    """One submission goes through the registry's own code, and its rows are then multiplied."""
    home.create()
    registry = Registry(Database.of(home))
    registry.database.migrate()
    ticket = registry.submissions.register(Submission(model_repo="o/m"), actor="me")
    for stage in STAGES:
        registry.journal.begin_stage(ticket, stage, 1)
        registry.journal.update_stage(ticket, stage, state="done")
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="me")
    registry.submissions.move(ticket.submission_id, Status.INACTIVE, actor="me", reason="retired")
    names = {n: f"o-m_v{n}" for n in range(2, count + 1)}
    with registry.database.writing() as connection:
        first = connection.execute(tables.submissions.select()).one()._asdict()
        copies = [
            first | {"id": name, "version": n, "status": STATUSES[n % 100]}
            for n, name in names.items()
        ]
        connection.execute(tables.submissions.insert(), copies)
        for table in (tables.stages, tables.status_changes):
            rows = [row._asdict() for row in connection.execute(table.select())]
            rows = [{k: v for k, v in row.items() if k != "id"} for row in rows]
            copies = [row | {"submission_id": name} for name in names.values() for row in rows]
            connection.execute(table.insert(), copies)
    rated, rng = list(names.values())[-most_rated:], random.Random(0)
    battles = (",".join(rng.sample(rated, 2)) for _ in range(100 * len(rated)))
    lines = (f"{battle},model_{rng.choice('ab')}\n" for battle in battles)
    (votes := home.root / "votes.csv").write_text("model_a,model_b,winner\n" + "".join(lines))
    import_file(registry, votes)


def run(home: Home, command: str) -> float:
    env, began = {**os.environ, "AUDITION_HOME": str(home.root)}, time.perf_counter()
    words = [sys.executable, "-m", "audition", *command.split()]
    subprocess.run(words, env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def median(home: Home, command: str) -> float:
    return statistics.median(run(home, command) for _ in range(3))


def measure(count: int, folder: Path) -> dict[str, float]:
    fill(home := Home.locate(folder / str(count)), count)
    try:
        Stack(home, Registry(Database.of(home))).start()  # Unlike `up`, it restores nothing.
        seconds = {f"{COMMANDS[-1]}, with the stack up": median(home, COMMANDS[-1])}
    finally:
        run(home, "down")
    seconds |= {command: median(home, command) for command in COMMANDS}
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    with tempfile.TemporaryDirectory() as folder:
        few, many = measure(10, Path(folder)), measure(10_000, Path(folder))
    results = {
        name: {"seconds": round(many[name], 2), "times_as_long": round(many[name] / few[name], 1)}
        for name in many
    }
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for name, figures in results.items():
        print(f"{name:40} {figures['seconds']:5.2f} s, {figures['times_as_long']} times as long")


if __name__ == "__main__":
    main()
