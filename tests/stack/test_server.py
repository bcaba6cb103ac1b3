import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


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
    runners = [p.pid for p in stack.processes() if "audition.stack.runner" in p.cmdline()]
    assert stack.cli("up", env={"PREFECT_API_URL": f"{stack.url}/api"})["prefect_url"] == stack.url
    assert [p.pid for p in stack.processes() if "audition.stack.runner" in p.cmdline()] == runners
