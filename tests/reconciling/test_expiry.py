"""Retention, on a real registry and store, with the clock put forward."""

import os
import uuid
from dataclasses import replace
from datetime import timedelta

import pytest

from audition.base.errors import PlatformError, TransientError
from audition.base.home import Home
from audition.channels.routing import Failover
from audition.prompting.chat import ChatRequest
from audition.reconciling.expiry import RESULT_DAYS, Expiry, local_results
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import ObservedRun, World
from audition.records import JudgedReply, Status
from audition.records.channels import Lineup, Member
from audition.records.upkeep import Reconciliation
from audition.registry.channels import NewLineup
from audition.registry.replies import Saved
from audition.registry.tables import now
from audition.scoring.shares import tally
from audition.storage import FolderStore
from audition.storage.place import StorePlace
from audition.training.data.pair_files import PAIRS_PREFIX, pairs_place
from audition.training.unfinished import note_end
from tests.reconciling.test_repairs import Scene
from tests.registry.test_artifacts import RECIPE

INSPECTION, EXCEPTION = f"inspect-{'a' * 64}", "b" * 32


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


@pytest.fixture
def after(registry, store, tmp_path):
    """Gives the expiry as it will be in so many days."""

    def after(days, *runs, **settings):
        moment = now() + timedelta(days=days)
        return Expiry(
            world=World(moment, registry.upkeep.ledger(moment), {run.id: run for run in runs}),
            policy=Reconciling(**settings),
            registry=registry,
            store=store,
            chat_hours=lambda: 720,
            results=lambda: [local_results(Home(tmp_path))],
        )

    return after


def due(expiry):
    planned = expiry.added_to(Reconciliation(actions=[]))
    assert planned.failed == []
    return {each.target: each.reason for each in planned.actions}


def evaluated(registry, ticket):
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")
    turn = registry.follow_ups.begin(ticket.submission_id, "evaluate", "run")
    reply = JudgedReply(topic="safety", bot_name="B", message="Hi", reply="Hello")
    registry.replies.save(turn, "a", Saved(reply))
    registry.results.save(turn, "scores", tally([], "judge"), key="safety")
    return ticket.submission_id


def open_battle(registry):
    sides = {"model_a": "a", "model_b": "b", "reply_a": "x", "reply_b": "y"}
    return registry.battles.open(key_id="", user_id="u", request=ChatRequest(), **sides).battle_id


def test_only_a_submission_long_torn_down_loses_its_log_and_replies(registry, register, after):
    gone, deployed, inactive = (evaluated(registry, register()) for _ in range(3))
    registry.submissions.move(inactive, Status.INACTIVE, actor="me", reason="")
    for status in (Status.TEARING_DOWN, Status.TORNDOWN):
        registry.submissions.move(gone, status, actor="me", reason="")
    records = list(registry.records.find())
    logs = [registry.journal.entries(name) for name in (deployed, inactive)]
    assert due(after(89)) == {}
    assert due(after(91)) == {"logs": f"torn down over 90 days ago: {gone}"}
    assert registry.replies.judged(gone)

    assert [after(91).clear("logs") for _ in range(2)] == [True, False]
    (notice,) = registry.journal.entries(gone)
    assert ("90 days" in notice.message, registry.replies.judged(gone)) == (True, [])
    assert [registry.journal.entries(name) for name in (deployed, inactive)] == logs
    assert all(registry.replies.judged(name) for name in (deployed, inactive))
    assert (list(registry.records.find()), due(after(9999))) == (records, {})


def test_a_long_log_keeps_its_newest_entries(registry, register, after, monkeypatch):
    monkeypatch.setattr("audition.registry.old_logs._AT_ONCE", 3)
    quiet, noisy = register().submission_id, register().submission_id
    for number in range(110):
        registry.journal.log(noisy, "INFO", None, str(number))
    expiry = after(0, max_log_entries=100)
    assert due(expiry) == {"log entries": f"all but the newest 100 of {noisy}"}
    expiry.clear("log entries")
    assert [int(each.message) for each in registry.journal.entries(noisy)] == [*range(10, 110)]
    assert (len(registry.journal.entries(quiet)), due(expiry)) == (1, {})


def test_old_chats_go(registry, after):
    open_battle(registry)
    assert (due(after(29)), list(due(after(31)))) == ({}, ["chats"])
    assert [after(31).clear("chats") for _ in range(2)] == [True, False]


def test_checkpoints_go_only_if_their_run_ended_long_ago_and_nothing_resumes_it(store, after):
    names = [f"{name}-0123abcd" for name in ("ended", "resumed", "elsewhere", "undated")]
    ended, resumed, elsewhere, _ = names
    for name in names:
        StorePlace(store, f"finetunes/runs/{name}").write("spec.json", "{}")
        StorePlace(store, f"finetunes/runs/{name}/checkpoints/5").write("optimizer.pt", "")
        StorePlace(store, f"finetunes/models/{name}").write("model.safetensors", "")
    for name in (ended, resumed, elsewhere, "never-began-0123abcd"):
        note_end(store, name)
    StorePlace(store, f"finetunes/runs/{elsewhere}/data").write("train.arrow", "")
    run = ObservedRun("r", "new", "finetune", "SCHEDULED", now(), parameters={"resume": resumed})

    assert due(after(29)) == {}
    assert due(after(31, run)) == {"checkpoints": f"not resumed for 30 days: {ended}"}
    after(31, run).clear("checkpoints")
    assert set(store.sizes("finetunes/runs")) == set(names) - {ended}
    assert set(store.sizes("finetunes/models")) == set(names)
    assert resumed in due(after(31, replace(run, state="FAILED")))["checkpoints"]


def test_only_prefects_old_result_files_go(after, tmp_path, monkeypatch):
    monkeypatch.setattr("audition.reconciling.expiry._FILES_AT_ONCE", 1)
    (folder := tmp_path / "prefect/storage").mkdir(parents=True)
    for name, days in ((INSPECTION, 31), (EXCEPTION, 31), ("notes.txt", 31), ("c" * 32, 29)):
        (folder / name).touch()
        os.utime(folder / name, (0, (now() - timedelta(days=days)).timestamp()))
    assert due(after(0)) == {"results": "Prefect's result files older than 30 days: 2"}
    after(0).clear("results")
    assert {path.name for path in folder.iterdir()} == {"notes.txt", "c" * 32}


@pytest.mark.services
def test_result_files_go_from_where_prefect_writes_them_in_a_bucket(after, minio, monkeypatch):
    from prefect_aws import AwsCredentials, S3Bucket

    from audition.blocks import results
    from audition.blocks.s3 import S3Storage

    for name, value in minio.keys.items():
        monkeypatch.setenv(name, value)
    bucket = f"results-{uuid.uuid4().hex}"
    credentials = AwsCredentials(aws_client_parameters={"endpoint_url": minio.url})
    storage = S3Storage(bucket=bucket, prefix="team/artifacts", credentials=credentials)
    StorePlace(storage.store(), "key").write(EXCEPTION, "a model's")
    block = S3Bucket(bucket_name=bucket, bucket_folder="team/results", credentials=credentials)
    for name in (INSPECTION, EXCEPTION):
        block.write_path(name, b"Prefect's")
    monkeypatch.setattr(results, "current_storage", lambda: storage)
    monkeypatch.setattr(results, "load_if_saved", lambda kind, name: block)

    cleared = [replace(after(n), results=results.result_places).clear("results") for n in (29, 31)]
    assert (cleared, minio.keys_in(bucket)) == ([False, True], [f"team/artifacts/key/{EXCEPTION}"])


def test_a_result_file_outlasts_its_use_as_a_cache():
    from audition.tasks.preflight import inspect_checkpoint

    assert inspect_checkpoint.cache_expiration <= timedelta(days=RESULT_DAYS)


def test_a_kind_that_cannot_be_read_is_reported_and_holds_up_no_other(registry, after):
    def denied():
        raise PlatformError("storage_denied", "No listing.", "Allow it.")

    open_battle(registry)
    planned = replace(after(31), results=denied).added_to(Reconciliation(actions=[]))
    assert [each.target for each in planned.actions] == ["chats"]
    assert [(each.target, each.error.code) for each in planned.failed] == [
        ("results", "storage_denied")
    ]


def test_a_failed_conversions_downloads_go_after_three_days(registry, register, tmp_path):
    scene, ticket = Scene(registry, tmp_path), register()
    registry.artifacts.reference(ticket, {"model": RECIPE}, notes=[])
    build = registry.artifacts.claim(ticket, "model").build
    (folder := tmp_path / "scratch" / build.build_id).mkdir(parents=True)

    def look(days):
        return scene.look(scratch={build.build_id: now() - timedelta(days=days)})

    assert look(4) == []  # It is still being built.
    outage = TransientError("hub_unavailable", "No answer.", "Wait.").failure
    registry.submissions.fail(ticket, outage, actor="flow")
    assert look(2) == []
    assert (scene.carry_out(*look(4)), folder.exists()) == ([True], False)


def test_a_channels_replies_and_a_dead_improves_pairs_expire(registry, register, store, after):
    lineup = Lineup(members=[Member(submission_id=evaluated(registry, register()), weight=1)])
    registry.channels.change("app", NewLineup(lineup, "set", ""), actor="me")
    failover = Failover("app", "", "", "ann")
    registry.channel_replies.add(failover.cut_short(lineup.champion))
    for run_id in ("dead", "alive"):
        pairs_place(store, run_id).write("train.jsonl", "A chat.")
    alive = ObservedRun("alive", "app", "improve", "RUNNING", now(), False, {})
    assert [list(due(after(days, alive))) for days in (0, 29, 31)] == [
        [],
        ["pairs"],
        ["replies", "pairs"],
    ]
    assert [after(31, alive).clear(kind) for kind in ("replies", "pairs")] == [True, True]
    assert (due(after(31, alive)), list(store.sizes(PAIRS_PREFIX))) == ({}, ["alive"])
