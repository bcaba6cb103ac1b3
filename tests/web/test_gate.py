import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from audition import Client
from tests.support.gateway import refusal
from tests.support.stack import eventually


@contextmanager
def full(site):
    """Hold the gateway's two places with chats. Yields their key's caller, and their release."""
    site.limit(max_open_requests=2)
    release = threading.Event()
    model = site.deploy("held", lambda _: " Hi." if release.is_set() else None)
    developer = site.caller("dev-1")
    with ThreadPoolExecutor() as pool:
        chats = [pool.submit(developer.post, f"/models/{model}/chat") for _ in range(2)]
        try:
            eventually(lambda: site.services[model].at_once == 2)
            yield developer, release
        finally:
            release.set()
    assert [chat.result().status_code for chat in chats] == [200, 200]


def test_a_full_gateway_refuses_all_but_probes_and_then_serves_again(site):
    with full(site) as (developer, _):
        posted, got = developer.post("/models/o-held_v1/chat", json={}), developer.get("/models/")
        assert refusal(posted) == (503, "gateway_busy")
        assert posted.headers["Retry-After"] == "1"
        del got.headers["Date"], got.headers["Server"]
        assert (posted.content, posted.headers) == (got.content, got.headers)
        as_openai = developer.post("/v1/chat/completions", json={}).json()["error"]
        assert (as_openai["type"], as_openai["code"]) == ("server_error", "gateway_busy")
        page = developer.get("/home", headers={"Accept": "text/html"})
        assert (page.status_code, page.headers["Content-Type"][:9]) == (503, "text/html")
        assert [developer.get(path).status_code for path in ("/health", "/ready")] == [200, 200]
        assert 'method="POST",route="other",status="503"} 2.0' in developer.get("/metrics").text
    assert developer.post("/models/o-held_v1/chat").status_code == 200


def test_a_full_gateway_learns_of_a_higher_limit(site):
    with full(site) as (developer, _):
        site.limit(max_open_requests=3)
        eventually(lambda: developer.post("/models/compare").status_code == 422)


def test_the_client_sends_a_refused_request_again(site, monkeypatch):
    with full(site) as (_, release):
        waits = []

        def wait(seconds):
            waits.append(seconds)
            release.set()
            eventually(lambda: site.caller().get("/models/").status_code == 401)

        monkeypatch.setattr("audition.client.connection._while_limited.sleep", wait)
        assert len(Client(site.url, site.key("dev-1")).list()) == 1
    assert waits == [1]


def test_a_caller_that_hangs_up_gives_its_place_back(site):
    site.limit(max_open_requests=1)
    model, developer = site.deploy("m", lambda _: None), site.caller("dev-1")
    address = httpx.URL(site.url)
    with socket.create_connection((address.host, address.port)) as connection:
        key = developer.headers["Authorization"]
        connection.sendall(
            f"POST /models/{model}/chat HTTP/1.1\r\nAuthorization: {key}\r\n\r\n".encode()
        )
        eventually(lambda: site.services[model].at_once)
        assert developer.get("/models/").status_code == 503
    eventually(lambda: developer.get("/models/").status_code == 200)
    eventually(lambda: not site.services[model].at_once)


@pytest.mark.parametrize("path", ["/models/compare", "/characters/read"])
def test_a_body_that_comes_slowly_with_no_key_holds_no_place(site, path):
    site.limit(max_open_requests=1)
    developer, address = site.caller("dev-1"), httpx.URL(site.url)
    developer.get("/models/")
    with socket.create_connection((address.host, address.port)) as connection:
        head = f"POST {path} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12) in (b"HTTP/1.1 100", b"HTTP/1.1 401")
        assert developer.get("/models/").status_code == 200
