import re
import socket
from contextlib import suppress

import httpx
import pytest

from audition.web.http_protocol import MAX_HEAD_BYTES, MAX_PIPELINED

HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
LAST = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"


def statuses(site, data):
    """Send the bytes on one connection, and read until the gateway closes it."""
    address, answers = httpx.URL(site.url), b""
    with socket.create_connection((address.host, address.port), timeout=60) as connection:
        with suppress(ConnectionError):
            connection.sendall(data)
        with suppress(ConnectionError):
            while chunk := connection.recv(65536):
                answers += chunk
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", answers)]


def test_a_request_that_offers_http2_is_answered_with_its_body_read(site):
    model = site.deploy("m", lambda request: f" I am {request.bot_name}.")
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    developer = site.caller("dev-1")
    for name in ("Ada", "Eve"):
        answer = developer.post(f"/models/{model}/chat", json={"bot_name": name}, headers=offer)
        assert answer.json()["model_output"] == f" I am {name}."


@pytest.mark.parametrize(
    "data",
    [
        b"GET /health HTTP/1.1\r\nLong: " + b"a" * MAX_HEAD_BYTES,
        b"CONNECT /health HTTP/1.1\r\n\r\n",
        b"Hello\r\n\r\n",
        HEALTH * (MAX_PIPELINED + 2),
    ],
    ids=["endless headers", "a tunnel", "not HTTP", "too many ahead"],
)
def test_what_cannot_be_held_or_read_ends_the_connection(site, data):
    assert statuses(site, data)[-1] == 400


def test_requests_that_are_sent_ahead_are_answered_in_order(site):
    assert statuses(site, HEALTH + b"GET /keys HTTP/1.1\r\n\r\n" + LAST) == [200, 401, 200]


def test_a_browser_keeps_static_files_and_nothing_else(site):
    browser = site.caller()
    first = browser.get("/static/page.js")
    again = browser.get("/static/page.js", headers={"If-None-Match": first.headers["ETag"]})
    assert (first.headers["Cache-Control"], again.status_code) == ("no-cache", 304)
    for path in ("/static/absent.js", "/sign-in", "/models/"):
        assert browser.get(path).headers["Cache-Control"] == "no-store"
