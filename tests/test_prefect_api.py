"""Calls to a Prefect server whose database is busy."""

import json
import time

import httpx
import pytest

from audition import AuditionError, prefect_api
from audition.prefect_api import PrefectApi


@pytest.fixture
def busy(monkeypatch):
    """Makes the server refuse so many new runs. Returns the idempotency key of each try."""

    def refusing(times):
        keys = []

        def answer(request):
            if request.method == "GET":
                return httpx.Response(200, json={"id": "deployment"})
            keys.append(json.loads(request.content)["idempotency_key"])
            return httpx.Response(503 if len(keys) <= times else 201, json={"id": "run"})

        client = httpx.Client(transport=httpx.MockTransport(answer))
        monkeypatch.setattr(prefect_api, "_http_client", lambda **_: client)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        return keys

    return refusing


def test_a_run_starts_once_after_many_refusals(busy):
    keys = busy(20)
    assert PrefectApi("http://127.0.0.1/api").start_run("deploy", "a name", {}) == "run"
    assert (len(keys), len(set(keys))) == (21, 1)


def test_a_server_that_stays_busy_is_reported(busy):
    busy(1000)
    with pytest.raises(AuditionError, match="HTTP 503"):
        PrefectApi("http://127.0.0.1/api").start_run("deploy", "a name", {})
