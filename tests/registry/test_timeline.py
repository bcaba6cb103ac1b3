"""A submission's runs, as the registry records them, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest

from audition.base.errors import PermanentError
from audition.reconciling.endings import crash, settle
from audition.records import Status
from audition.submission import Submission
from audition.tasks import heartbeat
from tests.arena.conftest import blank, registry  # noqa: F401
from tests.support.stack import eventually


class Life:
    def __init__(self, registry, monkeypatch):  # noqa: F811
        self.registry, self.now = registry, datetime(2026, 1, 1, tzinfo=UTC)
        for module in ("journal", "submissions", "views"):
            monkeypatch.setattr(f"audition.registry.{module}.now", lambda: self.now)
        self.ticket = registry.submissions.register(Submission(model_repo="o/m"), actor="me")
        self.id = self.ticket.submission_id

    def do(self, *steps):
        """A number passes that many seconds, `+name` begins a stage and `-name` ends it."""
        for step in steps:
            if isinstance(step, int):
                self.now += timedelta(seconds=step)
            elif step[0] == "+":
                self.registry.journal.begin_stage(self.ticket, step[1:], 1)
            else:
                self.registry.journal.update_stage(self.ticket, step[1:], state="done")

    def succeed(self):
        self.registry.submissions.succeed(self.ticket, "http://127.0.0.1:1", actor="me")

    def move(self, status):
        self.registry.submissions.move(self.id, status, actor="me", reason="asked")

    def runs(self):
        return self.registry.journal.timeline(self.id)

    def stages(self, *fields):
        shown = self.registry.records.get(self.id).stages
        return [tuple(getattr(stage, field) for field in fields) for stage in shown]


@pytest.fixture
def life(registry, monkeypatch):  # noqa: F811
    return Life(registry, monkeypatch)


def test_parts_come_straight_after_their_whole(life):
    life.do(2, "+preflight", 1, "+wait_for_hub", 3, "-wait_for_hub", "-preflight", "+convert", 1)
    life.do("+convert_reward", 1, "+download_reward", 1, "+download", 4, "-download", "+quantize")
    life.do("-download_reward", "-convert_reward", 5, "-quantize", "-convert")
    life.succeed()
    life.do(1000)
    assert life.stages("name", "part_of", "seconds") == [
        ("preflight", None, 4),
        ("wait_for_hub", "preflight", 3),
        ("convert", None, 12),
        ("download", "convert", 4),
        ("quantize", "convert", 5),
        ("convert_reward", None, 6),
        ("download_reward", "convert_reward", 5),
    ]
    (run,) = life.runs()
    assert (run.seconds, run.stages) == (18, life.registry.records.get(life.id).stages)


def test_a_wait_for_the_hub_while_converting_is_part_of_that(life):
    life.do("+preflight", 1, "-preflight", "+convert", 1, "+wait_for_hub")
    assert life.stages("name", "part_of")[-1] == ("wait_for_hub", "convert")


def test_each_run_keeps_its_own_times(life):
    life.do("+stress_check", 9, "-stress_check")
    life.succeed()
    failure = PermanentError("cancelled", "It was.", "Again.").failure
    for run_id, seconds, ending in (("one", 50, None), ("two", 7, failure)):
        life.do(100)
        life.registry.follow_ups.begin(life.id, "evaluate", run_id)
        life.do(seconds)
        life.registry.follow_ups.end(run_id, ending)
    assert life.stages("name") == [("stress_check",)]
    life.ticket = settle(
        life.registry, life.registry.upkeep.ledger(life.now).entries[life.id], failure, again=True
    )
    life.do("+stress_check", 2, "-stress_check")
    life.succeed()
    life.move(Status.INACTIVE)
    life.do("+stop_service", 3, "-stop_service", 100)
    life.ticket = life.registry.submissions.reopen(life.id, actor="me")
    life.do(4)
    life.move(Status.TEARING_DOWN)
    life.do("+delete_service", 1, "-delete_service", "+release_artifacts", 5, "-release_artifacts")
    life.move(Status.TORNDOWN)
    life.do(100)
    assert [
        (run.title, run.epoch, run.seconds, *(f"{s.name} {s.state}" for s in run.stages))
        for run in life.runs()
    ] == [
        ("Deploy", 1, 9, "stress_check done"),
        ("Evaluate", 1, 50, "evaluate done"),
        ("Evaluate", 1, 7, "evaluate failed"),
        ("Restart", 2, 2, "stress_check done"),
        ("Deactivate", 2, 3, "stop_service done"),
        ("Redeploy", 3, 4),
        ("Teardown", 3, 6, "delete_service done", "release_artifacts done"),
    ]


def test_a_running_stage_has_its_time_so_far_until_its_run_goes_silent(life):
    life.do(5, "+convert", "+download", 8)
    assert (life.stages("seconds"), life.runs()[0].seconds) == ([(8,), (8,)], 13)
    life.do(592)
    life.registry.journal.beat(life.ticket, "convert")
    life.do(4)
    assert life.stages("seconds") == [(604,), (604,)]
    life.do(86_400)
    assert (life.stages("state", "seconds")[0], life.runs()[0].seconds) == (("running", 630), 635)
    settle(life.registry, life.ticket, crash("It died."), actor="me")
    assert life.stages("state", "seconds") == [("failed", 630)] * 2
    assert life.runs()[0].seconds < 700


def test_a_silent_stage_whose_run_is_over_has_failed(life):
    life.succeed()
    life.move(Status.INACTIVE)
    life.do("+stop_service", 5)
    assert life.stages("state", "seconds") == [("running", 5)]
    life.do(86_400)
    assert life.stages("state", "seconds") == [("failed", 30)]


def test_a_follow_up_that_another_replaces_is_ended(life):
    life.succeed()
    for flow, run_id in (("evaluate", "one"), ("profile", "two"), ("evaluate", "three")):
        life.registry.follow_ups.begin(life.id, flow, run_id)
        life.do(3)
    found = [(run.title, run.seconds, run.stages[0].state) for run in life.runs()[1:]]
    assert found == [
        ("Evaluate", 6, "failed"),
        ("Profile", 6, "running"),
        ("Evaluate", 3, "running"),
    ]


def test_a_stage_that_reports_nothing_is_kept_alive_by_its_heartbeat(life, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.01)
    life.do("+wait_until_ready", 900)
    with heartbeat.beating(life.registry.journal, life.ticket, "wait_until_ready"):
        eventually(lambda: life.stages("seconds") == [(900,)])
    life.do("-wait_until_ready", 60)
    life.registry.journal.beat(life.ticket, "wait_until_ready")
    assert life.stages("seconds") == [(900,)]
