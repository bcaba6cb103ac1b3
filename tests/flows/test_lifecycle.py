"""A submission's whole life, through the CLI, on the real embedded stack."""

import json

import httpx
import pytest
import torch

from audition.storage.folder import folder_of
from tests.support.models import load, logits, save, tiny
from tests.support.stack import eventually, run_cli

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def stages(record):
    return {stage["name"]: stage for stage in record["stages"]}


def test_deploy_share_deactivate_redeploy_and_tear_down(stack, hub, publish, tmp_path):
    commit = publish("life/model")
    hub.publish("life/reward", save(tiny("gpt2", labels=1), tmp_path / "reward"))
    fields = {"model_repo": "life/model", "reward_repo": "life/reward"}
    fields["generation_params"] = {"best_of": 3, "max_output_tokens": 8}
    (tmp_path / "submission.json").write_text(json.dumps(fields))
    before = stack.files()

    first = stack.cli("deploy", tmp_path / "submission.json")
    one = first["submission_id"]
    assert (one, first["status"], first["commit"]) == ("life-model_v1", "deployed", commit)
    assert first["quality"]["mean_kl"] < 0.005
    assert (len(first["stress"]["latencies"]), first["stress"]["failed"]) == (3, 0)
    assert {(s["state"], s["attempts"], s["cached"]) for s in first["stages"]} == {
        ("done", 1, False)
    }
    assert {"download", "quantize", "upload", "convert_reward", "stress_check"} <= stages(
        first
    ).keys()
    parts = [each["name"] for each in first["stages"] if each["part_of"] == "convert"]
    assert parts[:2] == ["download", "quantize"]
    assert sorted(parts[2:]) == ["measure_quality", "upload"]
    stored = logits(load(folder_of(first["artifact_uri"])))
    torch.testing.assert_close(stored, logits(load(tmp_path / "hub/life/model")), atol=0.1, rtol=0)
    assert (
        "quantization_config"
        not in (folder_of(first["reward_artifact_uri"]) / "config.json").read_text()
    )
    assert [run["state_type"] for run in stack.runs(one)] == ["COMPLETED"]
    published = stack.post(
        "/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [first["flow_run_id"]]}}}
    )
    assert {artifact["key"] for artifact in published} == {
        "life-model-v1-service",
        "life-model-v1-stages",
        "life-model-v1-stress",
    }

    reply = stack.cli("chat", one, "Hello", "--seed", 5)
    scores = [candidate["score"] for candidate in reply["candidates"] if candidate["text"].strip()]
    assert (len(reply["candidates"]), scores) == (3, sorted(scores, reverse=True))
    request = {"chat_history": [{"sender": "User", "message": "Hello"}], "seed": 5}
    assert httpx.post(f"{first['endpoint']}/chat", json=request, trust_env=False).json() == reply
    address, _, secret = first["endpoint"].rpartition("/")
    assert httpx.post(f"{address}/chat", json=request, trust_env=False).status_code == 401
    for hidden in (secret, stack.api.own_auth.partition(":")[2]):
        assert stack.places_holding(hidden) == []
    turns = stack.cli("chat", one, input="Hello\nAnd then?\n/reset\nAfresh\n")
    said = f"assistant\n{turns[0]['model_output'].strip()}<|im_end|>\n<|im_start|>user\nAnd then?"
    assert said in turns[1]["model_input"]
    assert "Hello" not in turns[2]["model_input"]

    # Other parameters on the same commit: nothing is downloaded or quantized.
    second = stack.cli("resubmit", one, "--set", "best_of=2", "--no-follow-ups")
    two = second["submission_id"]
    assert (two, second["artifact_uri"]) == ("life-model_v2", first["artifact_uri"])
    assert stages(second)["convert"]["cached"]
    assert not {"download", "quantize"} & stages(second).keys()
    assert hub.downloaded("life/model") == hub.downloaded("life/reward") == {"model.safetensors": 1}
    assert stack.runs(f"{two}-model") == []

    (process,), shared = stack.services(one), {"id": first["service"]["id"], "state": "running"}
    assert (second["service"], stack.services(two)) == (shared, [process])
    (listed,) = (each for each in stack.cli("services") if each["id"] == shared["id"])
    assert listed["submissions"] == [one, two]
    compared = stack.cli("compare", one, two, "--message", "Hello", "--seed", 5)
    assert [len(each["candidates"]) for each in compared] == [3, 2]
    assert compared[0]["candidates"] == reply["candidates"]

    assert stack.cli("teardown", one)["status"] == "torndown"
    eventually(lambda: httpx.get(f"{first['endpoint']}/ready", trust_env=False).status_code == 401)
    assert stack.services(two) == [process]
    answer = stack.cli("chat", two, "Hello", "--seed", 5)
    assert len(answer["candidates"]) == 2

    assert stack.cli("deactivate", two)["status"] == "inactive"
    assert stack.services(two) == []
    assert stack.cli("chat", two, "Hello", status=2)["error"]["code"] == "wrong_status"
    hub.publish("life/model", save(tiny(seed=1), tmp_path / "pushed"))
    back = stack.cli("redeploy", two)
    assert (back["commit"], back["artifact_uri"]) == (commit, first["artifact_uri"])
    assert stack.cli("chat", two, "Hello", "--seed", 5) == answer

    gone = stack.cli("teardown", two)
    statuses = [change["status"] for change in gone["history"]]
    assert statuses == [
        "pending",
        "deployed",
        "inactive",
        "pending",
        "deployed",
        "tearing_down",
        "torndown",
    ]
    assert (gone["artifact_uri"], stack.services(two), stack.files()) == (None, [], before)

    # Again, from the CLI and as a bare flow run: nothing changes.
    log = stack.cli("logs", two)
    assert stack.cli("teardown", two) == gone
    with stack.as_prefect_user():
        from prefect.deployments import run_deployment

        run = run_deployment(
            "teardown/teardown", parameters={"submission_id": two}, poll_interval=0.5
        )
    assert run.state.is_completed()
    assert (stack.cli("show", two), stack.cli("logs", two)) == (gone, log)

    third = stack.cli("resubmit", two, "--set", f"revision={commit}", "--set", "reward_repo=")
    assert (third["status"], stages(third)["convert"]["cached"]) == ("deployed", False)
    assert hub.downloaded("life/model") == {"model.safetensors": 2}
    listed = run_cli("list", "--status", "deployed", home=stack.home).stdout
    assert ("life-model_v3" in listed, "life-model_v2" in listed) == (True, False)


def test_plain_run_deployment_deploys_a_private_repo_and_starts_follow_ups(stack, hub, publish):
    from prefect.blocks.system import Secret
    from prefect.deployments import run_deployment

    token = "planted-token-3c1f"
    publish("life/private", token=token)
    flow = stack.post("/flows/", {"name": "notify"})
    follow_up = {"name": "notify", "flow_id": flow["id"], "tags": ["audition-follow-up"]}
    follow_up = stack.post("/deployments/", follow_up)
    submission = {"model_repo": "life/private", "hub_token_block": "mine", "quantization": "none"}
    with stack.as_prefect_user():
        Secret(value=token).save("mine")
        run = run_deployment(
            "deploy/deploy", parameters={"submission": submission}, poll_interval=0.5
        )

    record = stack.client.show("life-private_v1")
    assert (run.state.is_completed(), run.name, record.status) == (
        True,
        "life-private_v1",
        "deployed",
    )
    started = stack.post("/flow_runs/filter", {"deployments": {"id": {"any_": [follow_up["id"]]}}})
    assert [run["parameters"] for run in started] == [{"submission_id": "life-private_v1"}]
    stack.api.call("DELETE", f"/deployments/{follow_up['id']}")

    assert stack.client.check(submission).ok
    # The stored artifact is no gift to someone who cannot read the repo.
    stranger = stack.client.wait(stack.client.deploy("life/private", quantization="none"))
    assert (stranger.status, stranger.error.code) == ("failed", "repo_not_found")
    files = [path for path in stack.home.rglob("*") if path.is_file() and "ui" not in path.parts]
    assert [path for path in files if token.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_down_stops_every_process_and_up_brings_the_models_back(stack, publish):
    publish("life/restarted")
    deployed = stack.client.wait(
        stack.client.deploy("life/restarted", quantization="none", best_of=1)
    )
    pending = stack.client.deploy("life/restarted", quantization="w4")
    eventually(lambda: stack.client.show(pending).stages)
    stack.set_block("audition-retirement", pinned=["saved-pin"])
    processes, gateway_url = stack.processes(), stack.client.gateway_url

    assert stack.cli("down")["stopped_processes"] >= 4
    assert stack.processes() == []
    assert [p for p in processes if p.is_running() and p.status() != "zombie"] == []
    assert stack.cli("show", pending.submission_id)["error"]["code"] == "interrupted"
    refused = stack.cli("chat", deployed.submission_id, "Hello", status=1)["error"]
    assert (refused["code"], "audition up" in refused["fix"]) == ("service_unreachable", True)

    assert "'saved-pin' is pinned" in stack.cli("auto-deactivate", "--dry-run")["notes"][0]
    assert stack.client.check("life/restarted").ok  # On the Hub that only a block names.
    assert stack.processes() == []

    stopped = stack.cli("status", status=1)["problems"]
    assert {each["code"] for each in stopped} == {"stack_stopped"}
    planned = stack.cli("reconcile", "--dry-run")["actions"]
    assert [each["error"]["code"] for each in planned if each["action"] == "restart"] == [
        "stack_stopped"
    ]
    up = stack.cli("up")
    stack.set_block("audition-retirement", pinned=[])
    assert (up["prefect_url"], up["restored"]) == (stack.url, [deployed.submission_id])
    assert (up["gateway_url"], stack.client.show(deployed).endpoint) == (
        gateway_url,
        deployed.endpoint,
    )
    assert stack.client.chat(deployed, "Hello").candidates
    assert stack.api.deployment("reconcile")["paused"]  # As it was before the restart.
    pids = {process.pid for process in stack.processes()}
    assert stack.cli("up")["restored"] == []
    # Once the process of its reconcile has ended.
    eventually(lambda: {process.pid for process in stack.processes()} <= pids)
