"""The decision, on worlds that are written out."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from audition.base.errors import PlatformError
from audition.base.naming import ServiceId
from audition.reconciling.plan import plan
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import ObservedRun, World
from audition.registry.ledger import Entry, KnownBuild, Ledger
from audition.registry.services import KnownService, Reference
from audition.runtime.protocol import ListedService, vanished

NOW = datetime(2030, 1, 1, tzinfo=UTC)
OLD = NOW - timedelta(hours=2)
OURS, THEIRS = "aaaaaaaa", "bbbbbbbb"
GONE = vanished("process")
NO_NODE = PlatformError("pod_unschedulable", "No node.", "Add one.").failure


def entry(status, **fields):
    return Entry("m_v1", status, **{"epoch": 2} | fields)


def run(state, deployment="deploy", **fields):
    return replace(ObservedRun("r", "m_v1", deployment, state, OLD), **fields)


def service(name="m", epoch=2, purpose="chat", **fields):
    return replace(ListedService(ServiceId(name, epoch, purpose), OURS, OLD), **fields)


def known(*users, name="m", purpose="chat", **fields):
    """A service's row, with a reference for each entry."""
    references = [Reference(each.id, each.epoch, purpose, "granted", each.status) for each in users]
    own = {"installation": OURS, "store": {}, "state": "running", "since": OLD, "epoch": 2}
    own |= {"ready_at": OLD, "references": references}
    return KnownService(name=name, purpose=purpose, **own | fields)


def planned(*entries, runs=(), builds=(), rows=(), follow_ups=None, **found):
    by_id = {each.build_id: each for each in builds}
    ledger = Ledger(OURS, {each.id: each for each in entries}, by_id, rows, follow_ups or {})
    return plan(World(NOW, ledger, {each.id: each for each in runs}, **found), Reconciling())


def actions(*entries, **found):
    return [each.action for each in planned(*entries, **found).actions]


@pytest.mark.parametrize(
    ("its_run", "expected", "code"),
    [
        (run("RUNNING"), [], None),
        (run("SCHEDULED"), [], None),
        (run("RUNNING", death=GONE), ["end_run", "resume"], "run_crashed"),
        (run("CRASHED"), ["resume"], "run_crashed"),
        (run("FAILED"), ["resume"], "run_crashed"),
        (run("RUNNING", id="another"), ["resume"], "run_crashed"),
        (run("CANCELLED"), ["fail"], "cancelled"),
        (run("CANCELLING", death=GONE), ["end_run", "fail"], "cancelled"),
        (run("PENDING", death=NO_NODE), ["end_run", "fail"], "pod_unschedulable"),
    ],
)
def test_a_pending_submission_goes_by_its_run(its_run, expected, code):
    repairs = planned(entry("pending", flow_run_id="r"), runs=[its_run]).actions
    assert [each.action for each in repairs] == expected
    assert {each.error.code for each in repairs} == ({code} if code else set())


def test_one_without_a_run_is_given_a_moment_to_get_one():
    assert actions(entry("pending", pending_since=NOW)) == []
    assert actions(entry("pending", pending_since=OLD), runs=[run("SCHEDULED")]) == []
    assert actions(entry("pending", pending_since=OLD)) == actions(entry("pending")) == ["resume"]


def test_a_service_that_is_gone_is_restarted_only_so_often():
    assert actions(entry("deployed"), rows=[known(entry("deployed"))], services=[service()]) == []
    assert actions(entry("deployed", restarts=2), troubles={"m_v1": GONE}) == ["restart"]
    (last,) = planned(entry("deployed", restarts=3), troubles={"m_v1": GONE}).actions
    assert (last.action, "3 times" in last.error.message) == ("fail", True)
    assert actions(entry("pending", restarts=3)) == ["fail"]


def test_a_teardown_is_finished_unless_a_run_is_at_it():
    half_done = entry("tearing_down")
    assert actions(half_done, runs=[run("SCHEDULED", "teardown")]) == []
    assert actions(half_done, runs=[run("RUNNING", "auto-deactivate", name="x")]) == []
    idle = [run("SCHEDULED", "auto-deactivate"), run("RUNNING", "teardown", id="s", name="m_v2")]
    assert actions(half_done, runs=idle, rows=[known(half_done)], services=[service()]) == [
        "finish_teardown"
    ]


@pytest.mark.parametrize(
    ("row", "found", "goes"),
    [
        ({}, {}, False),
        ({}, {"epoch": 1}, True),
        ({}, {"epoch": 3}, True),
        ({"state": "starting", "is_created": False}, {"epoch": 1}, False),
        ({"state": "stopped"}, {}, True),
        ({"state": "stopping"}, {}, True),
        ({}, {"name": "unknown", "created": NOW}, True),
        ({}, {"name": "unknown", "installation": THEIRS}, False),
    ],
)
def test_which_services_go(row, found, goes):
    user = entry("deployed")
    repairs = actions(user, rows=[known(user, **row)], services=[service(**found)])
    assert repairs == ["remove_service"] * goes


@pytest.mark.parametrize(
    ("status", "leaves"),
    [("failed", True), ("inactive", True), ("torndown", True), ("pending", False)],
)
def test_a_submission_that_has_no_use_for_its_service_leaves_it_to_the_others(status, leaves):
    users = [entry(status, pending_since=NOW), Entry("m_v2", "deployed", 1)]
    repairs = planned(*users, rows=[known(*users)], services=[service()]).actions
    assert [(each.target, each.service) for each in repairs] == [("m_v1", "m")] * leaves


@pytest.mark.parametrize(
    ("restarts", "ready_at", "expected"),
    [
        (0, OLD, [("restart", "m_v1")]),
        (2, OLD, [("restart", "m_v2")]),
        (0, None, [("restart", "m_v1"), ("restart", "m_v2")]),
        (3, OLD, [("fail", "m_v1"), ("fail", "m_v2")]),
    ],
)
def test_a_dead_service_is_restarted_once_for_all_who_share_it(restarts, ready_at, expected):
    users = [entry("deployed"), Entry("m_v2", "deployed", 1, restarts=restarts)]
    troubles = dict.fromkeys(("m_v1", "m_v2"), GONE)
    repairs = planned(*users, rows=[known(*users, ready_at=ready_at)], troubles=troubles).actions
    assert [(each.action, each.target) for each in repairs] == expected


def test_all_move_at_once_if_the_settings_have_changed_or_one_would_wait_for_the_others_gpus():
    users = [entry("deployed"), Entry("m_v2", "deployed", 1)]
    found = {"troubles": dict.fromkeys(("m_v1", "m_v2"), GONE), "outgrown": {"m_v1", "m_v2"}}
    assert actions(*users, rows=[known(*users)], **found) == ["restart"] * 2


def test_a_profile_keeps_its_service_only_while_it_lives():
    user = entry("deployed")
    rows = [known(user), known(user, name="m-profiler", purpose="profiler")]
    profiling = {"rows": rows, "follow_ups": {("m_v1", "profile"): "r"}}
    assert actions(user, runs=[run("RUNNING", "profile")], **profiling) == []
    ended, removed = planned(user, runs=[run("CANCELLED")], **profiling).actions
    assert (ended.error.code, removed.purpose) == ("cancelled", "profiler")


def test_jobs_go_with_runs_that_are_ours_and_over():
    runs = [run("CRASHED"), run("CRASHED", id="new", since=NOW), run("FAILED", None, id="theirs")]
    (repair,) = planned(runs=runs, jobs=["r", "new", "theirs", "unknown"]).actions
    assert (repair.action, repair.target) == ("remove_job", "r")
    crashed = run("CRASHED", "finetune", name="t")
    assert actions(runs=[crashed], trainings=["t", "unknown"]) == ["remove_training"]
    resumed = run("SCHEDULED", "finetune", id="s", parameters={"resume": "t"})
    assert actions(runs=[crashed, resumed], trainings=["t"]) == []


@pytest.mark.parametrize(
    ("build_id", "known", "written", "expected"),
    [
        ("old", ("ready", False, True), OLD, ["remove_scratch"]),
        ("old", ("building", True, True), OLD, []),
        ("old", ("building", False, True), NOW, ["remove_artifact"]),
        ("old", ("deleting", False, False), NOW, ["remove_artifact"]),
        (f"{OURS}-1", None, OLD, ["remove_artifact", "remove_scratch"]),
        (f"{OURS}-1", None, NOW, []),
        (f"{THEIRS}-1", None, OLD, []),
        (f"{OURS}11111111", None, OLD, []),
    ],
)
def test_which_files_go(build_id, known, written, expected):
    builds = [KnownBuild("key", build_id, *known)] if known else []
    files = {"stored": {f"key/{build_id}": written}, "scratch": {build_id: written}}
    assert actions(entry("failed"), builds=builds, **files) == expected


def test_an_empty_registry_beside_a_full_store_deletes_nothing_and_says_why():
    outcome = planned(stored={f"key/{OURS}-1": OLD}, services=[service()])
    assert (outcome.actions, "nothing is deleted" in outcome.notes[0]) == ([], True)
    assert planned().notes == []
