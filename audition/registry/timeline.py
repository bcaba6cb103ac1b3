"""Sorts a submission's stage rows into runs, and works out their order and their times.

A running stage stores its time at each heartbeat. So a run whose stages have all gone silent has
died, and its clock stops.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any

from audition.records import FollowUpName, Stage, Status, StatusChange
from audition.records.timeline import RunTimeline

StageRow = Mapping[str, Any]

HEARTBEAT_SECONDS = 10
FOLLOW_UP_MARK = ":"

_SILENCE = timedelta(seconds=3 * HEARTBEAT_SECONDS)
_RUN_OF = {
    "stop_service": "deactivate",
    "delete_service": "teardown",
    "release_artifacts": "teardown",
}
# These runs last for as long as the submission has the status.
_STATUS_DURING = {"deploy": Status.PENDING, "teardown": Status.TEARING_DOWN}
_HUB_WAIT = "wait_for_hub"
_CONVERTING = ("download", "calibrate", "quantize", "copy", "measure_quality", "upload", _HUB_WAIT)
_WHOLE_OF = {part + role: "convert" + role for part in _CONVERTING for role in ("", "_reward")}


def follow_up_stage(flow: FollowUpName, run_id: str) -> str:
    """Name the row that times a follow-up. An epoch may have many, so it holds the run's id."""
    return f"{flow}{FOLLOW_UP_MARK}{run_id}"


def latest_stages(rows: Iterable[StageRow], status: Status, now: datetime) -> list[Stage]:
    """Arrange the rows of the epoch that a submission is in."""
    return [
        stage
        for run, own in _by_run(rows).items()
        for stage in _arranged(own, now, is_awaited=_STATUS_DURING.get(run) == status)
    ]


def run_timelines(
    history: Sequence[StatusChange], rows: Iterable[StageRow], now: datetime
) -> list[RunTimeline]:
    """Return every run, oldest first."""
    of_epoch: dict[int, list[StageRow]] = defaultdict(list)
    for row in rows:
        of_epoch[row["epoch"]].append(row)
    runs = {(n, run): own for n, each in of_epoch.items() for run, own in _by_run(each).items()}
    found = []
    for epoch, run, change, end in _runs_in(history):
        own = runs.pop((epoch, run), [])
        stages = _arranged(own, now, is_awaited=end is None)
        # A crash may be recorded long after it. Between two stages, an open run is only waiting.
        is_running = any(each.state == "running" for each in stages)
        until = clock(own, end or now) if own and (end or is_running) else end or now
        found.append(_run(_title(epoch, change), epoch, change.timestamp, until, stages))
    for (epoch, run), own in runs.items():
        stages = _arranged(own, now, is_awaited=FOLLOW_UP_MARK in run)
        title, start = run.partition(FOLLOW_UP_MARK)[0].capitalize(), stages[0].started_at
        found.append(_run(title, epoch, start, start, stages))
    return sorted(found, key=lambda each: each.started_at)


def clock(rows: Iterable[StageRow], now: datetime) -> datetime:
    """Return the time that the run of these stages has reached: `now`, unless it has died."""
    last_heard = max(row["started_at"] + timedelta(seconds=row["seconds"]) for row in rows)
    stopped: datetime = last_heard + _SILENCE
    return min(now, stopped)


def seconds_until(row: StageRow, moment: datetime) -> float:
    # The reader's clock may be behind the writer's.
    return float(max(row["seconds"], round((moment - row["started_at"]).total_seconds(), 3)))


def _by_run(rows: Iterable[StageRow]) -> dict[str, list[StageRow]]:
    runs: dict[str, list[StageRow]] = defaultdict(list)
    for row in sorted(rows, key=itemgetter("started_at")):
        name = row["name"]
        runs[name if FOLLOW_UP_MARK in name else _RUN_OF.get(name, "deploy")].append(row)
    return runs


def _arranged(rows: Sequence[StageRow], now: datetime, *, is_awaited: bool) -> list[Stage]:
    """Put parts after their whole. A silent stage has failed, unless its run `is_awaited` still."""
    starts = {row["name"]: row["started_at"] for row in rows}
    families: dict[str, list[Stage]] = {name: [] for name in starts}
    for row in rows:
        name, whole = row["name"], _whole_of(row["name"], starts)
        fields = {**row, "name": name.partition(FOLLOW_UP_MARK)[0], "part_of": whole}
        if row["state"] == "running":
            reached = clock(rows, now)
            fields["seconds"] = seconds_until(row, reached)
            fields["state"] = "running" if is_awaited or reached == now else "failed"
        if whole:
            families[whole].append(Stage.model_validate(fields))
        else:
            families[name].insert(0, Stage.model_validate(fields))
    return [stage for family in families.values() for stage in family]


def _whole_of(name: str, starts: Mapping[str, datetime]) -> str | None:
    whole = _WHOLE_OF.get(name)
    if name == _HUB_WAIT and not ("convert" in starts and starts["convert"] <= starts[name]):
        whole = "preflight"
    return whole if whole in starts else None


def _runs_in(
    history: Sequence[StatusChange],
) -> Iterator[tuple[int, str, StatusChange, datetime | None]]:
    """Yield the epoch, kind, opening change and end of each run that a status stands for."""
    epoch, ends = 0, [*(change.timestamp for change in history[1:]), None]
    for change, end in zip(history, ends, strict=False):
        epoch += change.status == Status.PENDING
        for run, status in _STATUS_DURING.items():
            if change.status == status:
                yield epoch, run, change, end


def _title(epoch: int, change: StatusChange) -> str:
    if change.status == Status.TEARING_DOWN:
        return "Teardown"
    if epoch == 1:
        return "Deploy"
    return "Restart" if change.reason.startswith("started again") else "Redeploy"


def _run(
    title: str, epoch: int, start: datetime, until: datetime, stages: list[Stage]
) -> RunTimeline:
    end = max([start, until, *(s.started_at + timedelta(seconds=s.seconds) for s in stages)])
    seconds = round((end - start).total_seconds(), 3)
    return RunTimeline(title=title, epoch=epoch, started_at=start, seconds=seconds, stages=stages)
