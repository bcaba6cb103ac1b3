"""The Hub, the store and the registry each go away in the middle of a deploy."""

import json
import threading

import pytest

from audition.registry import Database, Registry
from tests.support.relay import Relay
from tests.support.stack import eventually, run_cli, start_cli

pytestmark = pytest.mark.faults

AWAY_SECONDS = 30


def test_a_deploy_outlasts_each_outage(hub, publish, postgres, minio, tmp_path):
    home, url, name = tmp_path / "home", postgres.new_database(), "away/model"
    publish(name)
    hub.faults[name, "model.safetensors"] = [held := threading.Event()]
    records = Registry(Database(url)).records

    def cli(*arguments):
        done = run_cli(*arguments, "--json", home=home, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def at(stage):
        def has_begun():
            assert command.poll() is None, command.communicate()
            return stage in [each.name for record in records.find() for each in record.stages]

        eventually(has_begun, 400, pause=0.02)

    with Relay(hub.url) as to_hub, Relay(minio.url) as to_store, Relay(url) as to_registry:
        env = {"AUDITION_DATABASE_URL": to_registry.url, "HF_ENDPOINT": to_hub.url, **minio.keys}
        storage = {"bucket": "outages", "endpoint_url": to_store.url}
        (file := tmp_path / "setup.json").write_text(json.dumps({"storage": storage}))
        try:
            env["PREFECT_API_URL"] = cli("up")["prefect_api_url"]
            cli("setup", file)
            arguments = ("deploy", name, "--no-follow-ups", "--json")
            with start_cli(*arguments, home=home, env=env) as command:
                eventually(lambda: hub.downloaded(name), 400)
                to_hub.go_away(AWAY_SECONDS)
                held.set()
                at("quantize")
                to_store.go_away(AWAY_SECONDS)
                at("measure_quality")
                to_registry.go_away(AWAY_SECONDS)
                at("create_service")
                to_store.go_away(AWAY_SECONDS)
                to_registry.go_away(AWAY_SECONDS)
                record = json.loads(command.communicate(timeout=400)[0])
            assert (record.get("status"), record["error"]) == ("deployed", None)
            assert all(relay.turned_away for relay in (to_hub, to_store, to_registry))
            assert cli("chat", record["submission_id"], "Hi")["candidates"]
            cli("teardown", record["submission_id"])
            assert minio.keys_in("outages") == []
        finally:
            cli("down")
