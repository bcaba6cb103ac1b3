"""With PREFECT_API_URL, on a server that Audition did not start."""

import json
import os

import pytest

from audition.base.processes import Detached, bind_loopback
from audition.prefect_api import PrefectApi
from tests.support.models import save, tiny
from tests.support.stack import eventually, run_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def server_url(tmp_path):
    with bind_loopback() as listener:
        port = listener.getsockname()[1]
    settings = {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_API_AUTH_STRING": "operator:secret",
        "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
    }
    server = Detached.start(
        "prefect",
        ["server", "start", "--no-ui", "--port", str(port)],
        record=tmp_path / "server.json",
        log=tmp_path / "server.log",
        env={**os.environ, **settings},
    )
    try:
        eventually(PrefectApi(settings["PREFECT_API_URL"]).is_healthy, seconds=240)
        yield settings["PREFECT_API_URL"]
    finally:
        server.stop()


@pytest.mark.long
def test_a_server_with_a_password_is_used_and_left_running(server_url, tmp_path):
    model, home = save(tiny(), tmp_path / "model"), tmp_path / "home"
    env = {"PREFECT_API_URL": server_url, "PREFECT_API_AUTH_STRING": "operator:secret"}
    try:
        wrong = run_cli("deploy", model, home=home, env={**env, "PREFECT_API_AUTH_STRING": "a:b"})
        assert (wrong.returncode, "HTTP 401" in wrong.stderr) == (1, True)
        done = run_cli(
            "deploy",
            model,
            "--set",
            "quantization=none",
            "--no-follow-ups",
            "--json",
            home=home,
            env=env,
        )
        assert json.loads(done.stdout)["status"] == "deployed", done.stderr
        assert not (home / "stack/server.json").exists()
    finally:
        run_cli("down", home=home, env=env)
    assert PrefectApi(server_url).is_healthy()
