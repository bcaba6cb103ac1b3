from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from audition.cli.progress import showing_progress
from audition.records import Stage


def lines(capsys, name, steps):
    """What is printed as a running stage goes through (seconds, done, total)."""
    with showing_progress() as update:
        for seconds, done, total in steps:
            started_at = datetime.now(UTC) - timedelta(seconds=seconds)
            fields = {"attempts": 1, "cached": False, "done": done, "total": total}
            timing = {"started_at": started_at, "seconds": seconds}
            stage = Stage(name=name, state="running", **timing, **fields)
            update(SimpleNamespace(queue_position=None, stages=[stage]))
    return [line.rpartition(", ")[2] for line in capsys.readouterr().err.splitlines()]


def test_without_a_terminal_each_request_of_the_stress_check_gets_a_line(capsys):
    steps = [(0, None, None), (0, 0, 3), (1, 0, 3), (2, 1, 3), (3, 2, 3)]
    assert lines(capsys, "stress_check", steps) == [f"request {n} of 3" for n in (1, 2, 3)]


def test_any_other_long_stage_gets_a_line_a_minute(capsys):
    steps = [(seconds, seconds * 1000, 200_000) for seconds in (1, 61, 90, 121)]
    assert lines(capsys, "download", steps) == ["61 kB of 200 kB", "121 kB of 200 kB"]


def test_a_place_in_the_queue_is_told_only_to_one_who_waits_there(capsys):
    with showing_progress() as update:
        for seconds, place in [(0.05, 3), (2, 2), (3, 2), (4, 1)]:
            fields = {"attempts": 1, "cached": False, "started_at": datetime.now(UTC)}
            stage = Stage(name="reserve_gpus", state="running", seconds=seconds, **fields)
            record = SimpleNamespace(stages=[stage], queue_position=place)
            record.place_in_queue = lambda place=place: f"number {place}"
            update(record)
    assert capsys.readouterr().err.split() == ["number", "2", "number", "1"]
