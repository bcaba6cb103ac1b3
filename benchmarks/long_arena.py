"""A registry as two years of a busy arena would leave it.

A few dozen models are deployed at a time, and each newcomer takes the place of one. Most stay for
a short while, and a few for thousands of arrivals. The first fifth of the votes are imported.
"""

import csv
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from audition.arena import sums
from audition.arena.imports import import_file
from audition.arena.row_styles import COUNT_COLUMNS
from audition.base.errors import PermanentError
from audition.records import JudgedReply, LoadLevel, Profile, Score, Status, StressReport
from audition.registry import Registry, tables
from audition.registry.voters import FIRST_PSEUDONYM
from audition.submission import GenerationParams, Submission

AT_A_TIME, VOTES_PER_SUBMISSION = 36, 100
_VOTES_PER_VOTER, _IMPORTED_SHARE, _DAYS = 20, 0.2, 730
_STAGES = (
    *("register", "preflight", "convert", "download", "quantize", "upload", "measure_quality"),
    *("quality_gate", "reserve_gpus", "render_service", "create_service", "wait_until_ready"),
    "stress_check",
)
_TOPICS = ("family_friendly", "safety", "stay_in_character")
_SAID = "I had not thought of it that way, but now that you say so, it makes a good deal of sense. "
# Of each twenty, in turn.
_ENDINGS = [Status.INACTIVE] * 3 + [Status.TORNDOWN] * 16 + [Status.FAILED]
# Younger than `reconcile` deletes, even in a registry that is kept for a week or two.
_LOG_DAYS, _BATTLE_DAYS = 75, 15


def fill(registry: Registry, count: int) -> list[str]:
    """Add this many submissions, and their votes. Returns the last to be deployed, now inactive."""
    registry.database.migrate()
    rng = np.random.default_rng(0)
    names = [f"team{n % 50}-model{n // 3}_v{n}" for n in range(count)]
    statuses = [_ENDINGS[n % len(_ENDINGS)] for n in range(count)]
    served = np.flatnonzero([status != Status.FAILED for status in statuses])
    lineups = served[_lineups(len(served), rng)]
    for n in lineups[-1]:
        statuses[n] = Status.INACTIVE
    _add_submissions(registry, names, statuses)
    _add_votes(registry, names, lineups, rng)
    return [names[n] for n in lineups[-1]]


def _lineups(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return who is deployed after each arrival. The safest place is a hundred times as safe."""
    size = min(AT_A_TIME, count)
    risks, lineups = np.minimum(np.geomspace(0.01, 1e6, size), 1), [np.arange(size)]
    for model, place in enumerate(rng.choice(size, count - size, p=risks / risks.sum()), size):
        lineups.append(lineups[-1].copy())
        lineups[-1][place] = model
    return np.array(lineups)


def _add_votes(
    registry: Registry, names: list[str], lineups: np.ndarray, rng: np.random.Generator
) -> None:
    count, size = VOTES_PER_SUBMISSION * len(names), lineups.shape[1]
    age = np.arange(count) / count
    turn, place = (age * len(lineups)).astype(int), rng.integers(size, size=count)
    a, b = lineups[turn, place], lineups[turn, (place + rng.integers(1, size, count)) % size]
    strengths, tokens = rng.normal(0, 0.4, len(names)), rng.integers(10, 120, (2, count))
    odds = np.exp(strengths[a] - strengths[b] + 0.003 * (tokens[0] - tokens[1]))
    winners = np.where(rng.random(count) < odds / (1 + odds), "a", "b")
    winners = np.where(rng.random(count) < 0.1, "tie", winners)
    # Most voters come for a while. A third of the votes are from regulars, a few of them very busy.
    passing = 1000 + (np.arange(count) / _VOTES_PER_VOTER + 200 * rng.random(count)).astype(int)
    voters = np.where(rng.random(count) < 1 / 3, 1000 ** rng.random(count), passing).astype(int)
    styles = rng.poisson(0.3, (count, 8)).astype("<u2")
    styles[:, 0], styles[:, 4] = tokens
    sides = np.array(names, object)[[a, b]]
    rows = list(zip(*sides, winners.tolist(), voters.tolist(), styles, strict=True))
    imported, now = int(_IMPORTED_SHARE * count), tables.now()

    def cast() -> Iterator[dict[str, Any]]:
        for number, (model_a, model_b, winner, voter, style) in enumerate(rows[imported:], 1):
            yield {
                "battle_id": rng.bytes(16).hex(),
                "timestamp": now - timedelta(days=_DAYS * (1 - age[imported + number - 1])),
                "key_id": "",
                "model_a": model_a,
                "model_b": model_b,
                "winner": winner,
                "number": number,
                "voter": FIRST_PSEUDONYM + voter,
                "style": style.tobytes(),
            }

    with tempfile.TemporaryDirectory() as folder:
        with (file := Path(folder, "earlier.csv")).open("w", newline="") as text:
            writer = csv.writer(text)
            writer.writerow(["id", "model_a", "model_b", "winner", "voter", *COUNT_COLUMNS])
            for n, (model_a, model_b, winner, voter, style) in enumerate(rows[:imported]):
                spelt = winner if winner == "tie" else f"model_{winner}"
                writer.writerow([f"v{n}", model_a, model_b, spelt, f"u{voter}", *style])
        import_file(registry, file)
    votes, cast_here = tables.votes.c, cast()
    chat = (sa.literal(value, tables.Json) for value in ({"memory": _SAID * 5}, [_SAID, _SAID]))
    recent = sa.select(*votes["battle_id", "timestamp", "key_id", "voter", "model_a", "model_b"])
    recent = recent.add_columns(*chat).where(votes.timestamp > now - timedelta(days=_BATTLE_DAYS))
    with registry.database.writing() as connection:
        while some := list(islice(cast_here, 50_000)):
            connection.execute(tables.votes.insert(), some)
        connection.execute(tables.battles.insert().from_select(list(tables.battles.c), recent))
    sums.renew(registry)


def _add_submissions(registry: Registry, names: list[str], statuses: list[Status]) -> None:
    """One submission of each ending goes through the registry's code, and is then multiplied."""
    originals = {status: _original(registry, status) for status in dict.fromkeys(_ENDINGS)}
    owned = [tables.status_changes, tables.stages, tables.results, tables.follow_ups]
    owned.append(tables.log_entries)
    with registry.database.writing() as connection:
        rows: dict[tuple[sa.Table, str], list[dict[str, Any]]] = {}
        for table in [*owned, tables.submissions]:
            for row in connection.execute(table.select()).mappings():
                fields = {name: value for name, value in row.items() if name != "id"}
                rows.setdefault((table, row.get("submission_id") or row["id"]), []).append(fields)
            connection.execute(table.delete())
        added: dict[sa.Table, list[dict[str, Any]]] = {}
        for n, (name, status) in enumerate(zip(names, statuses, strict=True)):
            days = _DAYS * (1 - n / len(names))
            (row,), at = rows[tables.submissions, originals[status]], timedelta(days=days)
            for table, some in _rows_of(name, n, row, at).items():
                added.setdefault(table, []).extend(some)
            for table in owned:
                some = rows.get((table, originals[status]), [])
                if table is tables.log_entries and status == Status.TORNDOWN and days > _LOG_DAYS:
                    some = [some[0] | {"stage": "retention"}]
                added.setdefault(table, []).extend(each | {"submission_id": name} for each in some)
        for table in (each for each in tables.metadata.sorted_tables if added.get(each)):
            connection.execute(table.insert(), added[table])


def _rows_of(
    name: str, number: int, original: dict[str, Any], age: timedelta
) -> dict[sa.Table, list[dict[str, Any]]]:
    """Return a submission's own row. An inactive one has an artifact, and any leaves a service."""
    slug, at = name.rpartition("_")[0], tables.now() - age
    repo, key = slug.replace("-", "/"), f"{number:032x}"
    settings = original["submitted"]["generation_params"] | {"temperature": 1 - number % 3 / 10}
    own = original | {"id": name, "slug": slug, "version": number, "developer_uid": slug[:6]}
    own |= {"created_at": at, "status_since": at, "commits": {"model": {repo: key + "0" * 8}}}
    own["submitted"] = own["submitted"] | {"model_repo": repo, "generation_params": settings}
    own["fitted"] = own["submitted"] | {"formatter": "pygmalion"}
    service = {"name": slug + key[-6:], "key": key, "purpose": "chat", "installation": ""}
    service |= {"engine": {}, "store": {}, "gpus": 1, "state": "stopped", "since": at, "epoch": 1}
    rows = {
        tables.submissions: [own],
        tables.services: [service | {"is_created": True, "edition": 3}],
    }
    if own["status"] == Status.INACTIVE:
        build = {"state": "ready", "build_id": key[-16:], "size": 10**10}
        rows[tables.artifacts] = [{"key": key, **build}]
        rows[tables.references] = [
            {"submission_id": name, "role": "model", "key": key, "recipe": {}}
        ]
    return rows


def _original(registry: Registry, status: Status) -> str:
    submission = Submission(model_repo="o/m", generation_params=GenerationParams(best_of=8))
    ticket = registry.submissions.register(submission, actor="me")
    name = ticket.submission_id
    for stage in _STAGES:
        registry.journal.begin_stage(ticket, stage, 1)
        registry.journal.update_stage(ticket, stage, state="done")
        entry = {"submission_id": name, "timestamp": tables.now(), "level": "INFO", "stage": stage}
        for message in (f"Began {stage}.", f"Finished {stage}."):
            registry.database.write(tables.log_entries.insert().values(**entry, message=message))
    if status == Status.FAILED:
        failure = PermanentError("stress_failed", "It was too slow.", "Lower best_of.").failure
        registry.submissions.fail(ticket, failure, actor="flow")
        return name
    percentiles = {str(n): 1 + n / 97 for n in (5, *range(10, 100, 10), 95, 99)}
    stress = {"latencies": [1 + n / 7 for n in range(10)], "mean": 1.6, "percentiles": percentiles}
    registry.results.save(ticket, "stress", StressReport(failed=0, empty=0, errors=[], **stress))
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")
    _follow_up(registry, name)
    way = [Status.INACTIVE, Status.TEARING_DOWN, Status.TORNDOWN]
    for step in way[: way.index(status) + 1]:
        registry.submissions.move(name, step, actor="auto-deactivate", reason="below the bar")
    return name


def _follow_up(registry: Registry, name: str) -> None:
    lease = registry.follow_ups.begin(name, "evaluate", f"{name}-evaluate")
    for topic in _TOPICS:
        said = {"topic": topic, "bot_name": "Ada", "message": _SAID, "reply": _SAID * 2}
        lowest = [JudgedReply(**said, passed=False, rating=0.2, reason=_SAID)] * 3
        figures = {"score": 0.9, "standard_error": 0.03, "low": 0.83, "high": 0.94, "samples": 100}
        score = Score(**figures, judge="a judge", caption=topic, finished=True, lowest=lowest)
        registry.results.save(lease, "scores", score, key=topic)
    registry.follow_ups.end(f"{name}-evaluate", None)
    lease = registry.follow_ups.begin(name, "profile", f"{name}-profile")
    figures = {"throughput": 2.5, "mean": 1.6, "p50": 1.5, "p90": 2.1, "requests": 50}
    levels = [LoadLevel(concurrency=2**n, **figures) for n in range(6)]
    aim = {"latency_target": 2, "throughput_at_target": 2.5, "timestamp": tables.now()}
    registry.results.save(lease, "profile", Profile(levels=levels, **aim))
    registry.follow_ups.end(f"{name}-profile", None)
