"""The client and the CLI through the gateway that `audition up` starts."""

import json

import pytest

from audition import AuditionError, Client
from tests.support.models import save, tiny
from tests.support.stack import run_cli

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]


def test_a_developer_takes_a_private_model_through_its_life(stack, publish, tmp_path):
    publish("remote/private", token="the-token")
    url, key = stack.cli("up")["gateway_url"], stack.cli("keys", "create", "dev-1")
    env = {"AUDITION_GATEWAY_URL": url, "AUDITION_API_KEY": key["key"], "MY_TOKEN": "the-token"}

    def cli(*arguments, status=0):
        done = run_cli(*arguments, "--json", home=tmp_path / "unused", env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    record = cli("deploy", "remote/private", "--hub-token-from", "MY_TOKEN", "--no-follow-ups")
    assert (record["status"], record["developer_uid"]) == ("deployed", "dev-1")
    client = Client(url, key["key"])
    assert client.chat(record, "Hi", seed=1) == stack.client.chat(record, "Hi", seed=1)
    assert [each.submission_id for each in client.list()] == [record["submission_id"]]
    log = json.dumps(cli("logs", record["submission_id"]))
    assert ("Status is deployed" in log, str(stack.home) in log) == (True, False)

    stranger = Client(url, stack.client.create_key("dev-3").key)
    names = [each.submission_id for each in stranger.leaderboard()]
    assert record["submission_id"] not in names
    assert any(name.startswith("private-") for name in names)

    assert client.deactivate(record).history[-1].actor == "dev-1"
    assert client.wait(client.redeploy(record)).status == "deployed"
    stack.client.deactivate(record)
    assert cli("redeploy", record["submission_id"], status=2)["error"]["code"] == "forbidden"
    assert cli("teardown", record["submission_id"])["status"] == "torndown"
    assert cli("keys", "list", status=2)["error"]["code"] == "forbidden"
    assert not (tmp_path / "unused").exists()
    stack.cli("keys", "revoke", key["key_id"])
    with pytest.raises(AuditionError, match="key_invalid"):
        client.list()


def test_a_remote_caller_gets_neither_the_operators_token_nor_a_folder(
    stack, hub, publish, tmp_path
):
    publish("operators/private", token="the-token")
    base, adapter = save(tiny(), tmp_path / "base"), tmp_path / "adapter"
    adapter.mkdir()
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": str(base)}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    (adapter / "adapter_model.safetensors").symlink_to(base / "model.safetensors")
    hub.publish("remote/adapter", adapter)
    client = Client(stack.client.gateway_url, stack.client.create_key("dev-2").key)
    with stack.block("audition-hub-credentials", token="the-token"):
        assert stack.client.check("operators/private").ok
        started = [client.deploy(repo) for repo in ("operators/private", "remote/adapter")]
        codes = [client.wait(record).error.code for record in started]
    assert codes == ["repo_not_found", "adapter_base_unavailable"]
