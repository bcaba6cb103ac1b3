"""Local services over S3 and PostgreSQL, as with the compose file."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from tests.support import servers
from tests.support.models import save, tiny
from tests.support.servers import free_port
from tests.support.stack import run_cli

pytestmark = pytest.mark.services


@pytest.mark.long
def test_a_model_is_served_here_from_a_bucket(postgres, minio, tmp_path):
    env = {"AUDITION_DATABASE_URL": postgres.new_database(), **minio.keys}

    def cli(*arguments, status=0, **changes):
        done = run_cli(*arguments, "--json", home=tmp_path / "home", env=env | changes)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    storage = {"bucket": "on-one-machine", "prefix": "team", "endpoint_url": minio.url}
    (file := tmp_path / "setup.json").write_text(json.dumps({"storage": storage}))
    try:
        env["PREFECT_API_URL"] = cli("up")["prefect_api_url"]
        refused = cli("setup", file, status=1, AWS_SECRET_ACCESS_KEY="wrong-secret")
        assert refused["error"]["code"] == "storage_denied"
        assert "new bucket" in " ".join(cli("setup", file)["done"])
        record = cli(
            "deploy",
            save(tiny(), tmp_path / "model"),
            "--set",
            "quantization=none",
            "--no-follow-ups",
        )
        assert record["artifact_uri"].startswith("s3://on-one-machine/team/artifacts/")
        assert cli("check", record["artifact_uri"])["ok"]
        assert cli("chat", record["submission_id"], "Hi")["candidates"]
        assert cli("status")["stored_bytes"] == record["stored_bytes"]
        (weights,) = tmp_path.glob("home/node-cache/*/files/*.safetensors")
        fetched = weights.stat().st_mtime_ns
        cli("deactivate", record["submission_id"])
        cli("reconcile")
        assert cli("redeploy", record["submission_id"])["status"] == "deployed"
        assert weights.stat().st_mtime_ns == fetched
        assert list(tmp_path.glob("home/services/**/*.safetensors")) == []
        cli("teardown", record["submission_id"])
        assert not weights.parents[1].exists()
        assert minio.keys_in("on-one-machine") == []
        assert list((tmp_path / "home/services").iterdir()) == []

        with servers.minio(tmp_path) as lost:
            cli("config", "set", f"storage.endpoint_url={lost.url}", **lost.keys)
        file.write_text(json.dumps({"storage": storage | {"endpoint_url": lost.url}}))
        failures = [cli("status", status=1)]
        with socket.create_server(("127.0.0.1", urlsplit(lost.url).port)):  # It never answers.
            failures += [
                cli("status", status=1),
                cli("config", "set", "storage.prefix=b", status=1),
                cli("setup", file, status=1),
            ]
        problems = [each for failure in failures for each in failure["problems"]]
        assert [each["code"] for each in problems] == ["storage_unavailable"] * 4
        assert ["not answered in 20 s" in each["message"] for each in problems] == [0, 1, 1, 1]

        gone = f"postgresql://127.0.0.1:{free_port('127.0.0.1')}/audition"
        assert cli("down", AUDITION_DATABASE_URL=gone)["stopped_processes"] >= 2
    finally:
        cli("down")
