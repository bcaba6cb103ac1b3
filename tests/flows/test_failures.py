"""Deploys that go wrong, on the real embedded stack."""

import threading

import pytest
import torch

from audition.storage.folder import folder_of
from tests.support.models import edit_tensors, save, tiny
from tests.support.stack import eventually

pytestmark = pytest.mark.usefixtures("leaves_nothing")

QUICK = {"best_of": 2, "max_output_tokens": 4}
WEIGHTS = "model.safetensors"


def attempts(record):
    return {stage["name"]: stage["attempts"] for stage in record["stages"]}


@pytest.fixture
def stall(hub):
    """Holds a repo's weights back until the event is set."""
    event = threading.Event()

    def stall(repo, name=WEIGHTS):
        hub.faults[repo, name] = [event]
        return event

    yield stall
    event.set()


def test_missing_shards_are_refused_once_by_name_with_no_weights_downloaded(stack, hub, publish):
    lost = []

    def lose_shards(folder):
        for shard in sorted(folder.glob("*.safetensors"))[1:]:
            lost.append(shard.name)
            shard.unlink()

    publish("bad/shards", lose_shards, shard_size="200KB")
    record = stack.cli("deploy", "bad/shards", status=2)
    assert (record["status"], record["error"]["code"]) == ("failed", "missing_shards")
    assert len(lost) > 1
    assert all(name in record["error"]["message"] for name in lost)
    assert attempts(record) == {"register": 1, "preflight": 1}
    assert hub.listings["bad/shards"] == 1
    assert not any(
        sent
        for (repo, name), sent in hub.bytes_sent.items()
        if repo == "bad/shards" and name.endswith(".safetensors")
    )
    assert stack.runs(f"{record['submission_id']}-model") == []
    assert [r["submission_id"] for r in stack.cli("list", "--error", "missing_shards")] == [
        "bad-shards_v1"
    ]


def test_a_dropped_connection_or_a_corrupt_shard_costs_only_that_shard(stack, hub, publish):
    publish("flaky/shards", shard_size="150KB")
    shards = sorted(
        n
        for n in next(iter(hub.repos["flaky/shards"].commits.values()))
        if n.endswith(".safetensors")
    )
    # The Hub's client resumes five times by itself; the task's retries come after that.
    hub.faults["flaky/shards", shards[1]] = ["drop"] * 7
    hub.faults["flaky/shards", shards[2]] = ["flip"]
    hub.faults["flaky/shards", None] = [503]
    record = stack.client.wait(stack.client.deploy("flaky/shards", **QUICK))
    assert record.status == "deployed"
    assert hub.downloaded("flaky/shards") == dict.fromkeys(shards, 1) | {shards[1]: 8, shards[2]: 2}
    retried = {name: count for name, count in attempts(record).items() if count > 1}
    assert retried == {"preflight": 2, "download": 2}


def test_a_conversion_keeps_only_the_shards_in_hand_and_all_of_a_folder(
    stack, hub, stall, tmp_path
):
    repo = save(tiny(num_hidden_layers=12, seed=23), tmp_path / "repo", max_shard_size="200KB")
    shards = sorted(path.name for path in repo.glob("*.safetensors"))
    hub.publish("many/shards", repo)
    held = stall("many/shards", shards[-1])
    record = stack.client.deploy("many/shards", **QUICK)
    eventually(lambda: shards[-1] in hub.downloaded("many/shards"))
    on_disk = {path.name for path in stack.home.glob("scratch/*/source/*/*.safetensors")}
    held.set()
    assert on_disk <= set(shards[-5:])
    assert len(shards) > 8
    assert stack.client.wait(record).status == "deployed"

    before = {path: path.read_bytes() for path in repo.iterdir()}
    assert stack.client.wait(stack.client.deploy(repo, quantization="none", **QUICK)).endpoint
    assert {path: path.read_bytes() for path in repo.iterdir()} == before


def test_bad_numbers_fail_after_one_attempt_and_leave_nothing(stack, hub, publish):
    name = "model.norm.weight"
    publish(
        "bad/numbers", lambda folder: edit_tensors(folder, lambda ts: ts[name].fill_(torch.nan))
    )
    before = stack.files()
    record = stack.cli("deploy", "bad/numbers", status=1)
    assert (record["error"]["code"], name in record["error"]["message"]) == (
        "weights_not_finite",
        True,
    )
    assert set(attempts(record).values()) == {1}
    assert (hub.downloaded("bad/numbers"), stack.files()) == ({WEIGHTS: 1}, before)


@pytest.mark.slow
def test_the_gate_and_the_stress_check_go_by_todays_limits_and_damage_is_rebuilt(
    stack, hub, publish
):
    client = stack.client
    publish("strict/model")
    with stack.policy(max_kl_w4=1e-6):
        record = client.wait(client.deploy("strict/model", quantization="w4", **QUICK))
    assert (record.error.code, "gptq-w4" in record.error.fix) == ("quality_too_low", True)
    assert "create_service" not in attempts(record)

    with stack.policy(max_latency_seconds=1e-6):
        record = client.wait(client.redeploy(record))
    assert (record.status, record.error.code, record.endpoint) == ("failed", "too_slow", None)
    assert len(record.stress.latencies) == 3
    assert stack.services(record.submission_id) == []
    assert hub.downloaded("strict/model") == {WEIGHTS: 1}

    with (folder_of(record.artifact_uri) / WEIGHTS).open("r+b") as file:
        file.seek(-1, 2)
        last = file.read(1)[0]
        file.seek(-1, 2)
        file.write(bytes([last ^ 1]))
    rebuilt = client.wait(client.redeploy(record))
    assert (rebuilt.status, rebuilt.artifact_uri != record.artifact_uri) == ("deployed", True)
    assert any(f"damaged: {WEIGHTS}" in entry.message for entry in client.logs(record))
    assert hub.downloaded("strict/model") == {WEIGHTS: 2}


@pytest.mark.slow
def test_a_model_that_says_nothing_fails_and_its_service_is_removed(stack, publish):
    # Equal logits: the first token wins, and that is <|endoftext|>.
    publish(
        "mute/model", lambda folder: edit_tensors(folder, lambda ts: ts["lm_head.weight"].zero_())
    )
    record = stack.client.wait(
        stack.client.deploy("mute/model", quantization="none", temperature=0)
    )
    assert (record.status, record.error.code, record.stress.empty) == ("failed", "empty_replies", 3)
    assert stack.services(record.submission_id) == []


@pytest.mark.slow
def test_a_teardown_during_a_shared_build_wins_and_the_other_deploy_takes_over(
    stack, hub, publish, stall
):
    client = stack.client
    publish("race/model")
    resume = stall("race/model")
    builder = client.deploy("race/model", quantization="none", **QUICK)
    eventually(lambda: hub.downloaded("race/model"))
    waiting = client.deploy("race/model", quantization="none", **QUICK)
    eventually(lambda: "convert" in attempts(client.show(waiting)))
    with pytest.raises(TimeoutError):
        client.wait(waiting, timeout=0)

    assert client.teardown(builder).status == "torndown"
    resume.set()
    assert client.wait(waiting).status == "deployed"
    for name in (builder.submission_id, f"{builder.submission_id}-model"):
        eventually(lambda name=name: all(run["end_time"] for run in stack.runs(name)))
    assert [change.status for change in client.show(builder).history] == [
        "pending",
        "tearing_down",
        "torndown",
    ]
    assert client.chat(waiting, "Hello").candidates


@pytest.mark.slow
def test_a_conversion_past_its_deadline_is_stopped(stack, hub, publish, stall):
    publish("slow/model")
    resume = stall("slow/model")
    with stack.policy(convert_deadline_seconds=1):
        record = stack.client.wait(stack.client.deploy("slow/model"))
    assert (record.status, record.error.code) == ("failed", "deadline_exceeded")
    resume.set()
    finished = ("CANCELLED", "FAILED")
    eventually(lambda: stack.runs(f"{record.submission_id}-model")[0]["state_type"] in finished)
    stack.client.teardown(record)


@pytest.mark.slow
@pytest.mark.parametrize(("how", "code"), [("cancel", "cancelled"), ("kill", "run_crashed")])
def test_a_run_that_is_cancelled_or_killed_leaves_a_failure_and_no_service(
    how, code, stack, publish
):
    publish("cut/short")
    with stack.policy(stress_requests=1000):
        record = stack.client.deploy("cut/short", quantization="none")
        eventually(lambda: stack.services(record.submission_id))
        if how == "cancel":
            stack.post(
                f"/flow_runs/{record.flow_run_id}/set_state", {"state": {"type": "CANCELLING"}}
            )
        else:
            stack.process_of(record.flow_run_id).kill()
        record = stack.client.wait(record)
    assert (record.status, record.error.code) == ("failed", code)
    assert stack.services(record.submission_id) == []
    assert "running" not in {stage.state for stage in record.stages}
