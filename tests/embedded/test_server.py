import os
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from audition import Client
from tests.support.models import edit_tensors, save, tiny
from tests.support.stack import eventually

NOTEBOOK = """
from audition.blocks import DeployPolicy
from prefect.events import emit_event
emit_event("notebook.was.here", {"prefect.resource.id": "notebook"})
print(DeployPolicy.load("default").stress_requests)
"""


@pytest.mark.parametrize("auth", [None, ("audition", "wrong"), ("audition", "")])
def test_without_the_password_it_tells_only_its_health(stack, auth):
    with httpx.Client(base_url=f"{stack.url}/api", auth=auth, trust_env=False) as stranger:
        assert stranger.get("/health").json() is True
        for path in ("/block_documents/filter", "/deployments/filter", "/flow_runs/", "/events"):
            assert stranger.post(path, json={}).status_code == 401
        assert stranger.get("/admin/settings").status_code == 401
    for stream in ("events/in", "events/out", "logs/out"):
        url = f"{stack.url.replace('http', 'ws')}/api/{stream}"
        headers = {"Authorization": "Basic YXVkaXRpb246d3Jvbmc="} if auth else {}
        with connect(url, subprotocols=["prefect"], additional_headers=headers, proxy=None) as ws:
            ws.send('{"type": "auth", "token": null}')
            with pytest.raises(ConnectionClosed, match="1008"):
                ws.recv(timeout=60)


def test_a_notebook_needs_only_the_address_that_up_prints(stack):
    up = stack.cli("up")
    file = stack.home / "stack" / "prefect-password"
    assert up["prefect_password"] == file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    env = {**os.environ, "PREFECT_API_URL": up["prefect_api_url"]}
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], env=env, capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr
    sent = {"filter": {"event": {"name": ["notebook.was.here"]}}}
    eventually(lambda: stack.post("/events/filter", sent)["events"])


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "site.example:80"},
    ],
)
def test_another_sites_page_cannot_drive_the_server(stack, headers):
    assert stack.http.post("/flows/", json={"name": "intruder"}, headers=headers).status_code == 403
    assert stack.http.get("/flows/name/intruder").status_code == 404


def test_another_sites_page_cannot_listen_to_its_events(stack):
    url = f"{stack.url.replace('http', 'ws')}/api/events/out"
    with (
        pytest.raises(InvalidStatus, match="403"),
        connect(url, origin="https://site.example", proxy=None),
    ):
        pass


def test_its_own_page_is_served_and_may_call_it(stack):
    assert stack.http.post("/flows/filter", headers={"Origin": stack.url}).status_code == 200
    page = httpx.get(
        stack.url, headers={"Accept": "text/html"}, follow_redirects=True, trust_env=False
    )
    assert "<script" in page.text


def test_everything_listens_on_loopback_only(stack):
    connections = (
        connection for process in stack.processes() for connection in process.net_connections()
    )
    assert {c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_pointing_prefect_api_url_at_the_embedded_server_reuses_it(stack):
    runners = [p.pid for p in stack.processes() if "audition.embedded.runner" in p.cmdline()]
    for url in (stack.api.url, stack.api.url_with_password):
        assert stack.cli("up", env={"PREFECT_API_URL": url})["prefect_url"] == stack.url
    assert [
        p.pid for p in stack.processes() if "audition.embedded.runner" in p.cmdline()
    ] == runners


def test_a_run_is_created_in_its_turn_while_another_writes(stack):
    path = f"/deployments/{stack.api.deployment('parking')['id']}/create_flow_run"
    database = sqlite3.connect(stack.home / "prefect/prefect.db", 60, check_same_thread=False)
    with closing(database):
        database.execute("BEGIN IMMEDIATE")
        other_writer = threading.Timer(1, database.rollback)
        other_writer.start()
        answer = stack.http.post(path, json={})
        other_writer.join()
    assert answer.status_code == 201


CHECK = """
import sys
from audition import Client
print(Client(home=sys.argv[1]).check(sys.argv[2]).model_dump_json(), "torch" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the runner forks only on Linux")
def test_check_gets_the_same_verdict_from_the_runner_without_importing_torch(stack, tmp_path):
    repo = save(tiny(), tmp_path / "repo")
    edit_tensors(repo, lambda tensors: tensors.pop("model.norm.weight"))
    command = [sys.executable, "-c", CHECK, stack.home, repo]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    alone = Client(home=tmp_path / "no-stack").check(repo)
    assert [problem.code for problem in alone.problems] == ["tensor_missing"]
    assert done.stdout == f"{alone.model_dump_json()} False\n"
