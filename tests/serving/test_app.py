"""The routes, on a real server, in front of a replier that answers when told to."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from audition.base.errors import TransientError
from audition.prompting.chat import ChatRequest, Reply
from audition.runtime.caller import ServiceCaller
from audition.serving.app import ChatApp
from tests.support.scripted import SECRET, served, spec_of
from tests.support.stack import eventually

SPEC = spec_of("m_v1", max_batch_candidates=8, max_queued_requests=1)
TOM_AND_MARA = json.dumps({"chat_history": [{"sender": s, "message": ""} for s in ("Tom", "Mara")]})


class HeldReplier:
    alive = True

    def __init__(self):
        self.released, self.held = threading.Event(), 0

    async def reply(self, request, caller):
        self.held += 1
        try:
            while not self.released.is_set():
                await asyncio.sleep(0.01)
        finally:
            self.held -= 1
        return Reply(
            model_input=request.memory, model_output=str(1 // len(request.bot_name)), candidates=[]
        )


@pytest.fixture
def app():
    app = ChatApp(SPEC)
    app.replier = HeldReplier()
    return app


@pytest.fixture
def http(app):
    with (
        served(app.asgi) as url,
        httpx.Client(base_url=f"{url}/{SECRET}", trust_env=False, timeout=60) as client,
    ):
        yield client


def test_without_the_secret_it_tells_its_health_and_nothing_else(app, monkeypatch):
    monkeypatch.setenv("AUDITION_METRICS_TOKEN", "the-scrapers")
    app.replier.released.set()
    with served(app.asgi) as url, httpx.Client(base_url=url, trust_env=False) as stranger:
        assert stranger.get("/health").json() == {"alive": True}
        for claimed in ("m_v1", "other_v1"):
            ready = stranger.get("/ready", headers={"Audition-Submission": claimed})
            assert ready.json() == {"ready": True}
        wrong, digest = f"/svc_{'0' * 40}", f"/{SPEC.secret_digest}"
        for start in ("", "/health/..", wrong, digest, f"/{SECRET[:-1]}"):
            for answer in (stranger.post(f"{start}/chat"), stranger.get(f"{start}/metrics")):
                assert (answer.status_code, "m_v1" in answer.text) == (401, False)

        scraper = {"Authorization": "Bearer the-scrapers"}
        assert stranger.post("/chat", json={}, headers=scraper).status_code == 401
        assert stranger.get("/metrics", headers={"Authorization": "Bearer x"}).status_code == 401
        assert stranger.post(f"/{SECRET}/chat", json={}).status_code == 200
        metrics = stranger.get("/metrics", headers=scraper).text
        assert ('route="/chat"' in metrics, SECRET in metrics) == (True, False)


def test_health_answers_while_loading_and_readiness_only_after(app, http):
    def statuses():
        return http.get("/health").status_code, http.get("/ready").status_code

    assert statuses() == (200, 200)
    app.replier.alive = False
    assert statuses() == (503, 503)
    app.replier = None
    assert statuses() == (200, 503)
    assert http.post("/chat", json={}).json()["error"]["code"] == "not_ready"


def test_a_full_queue_answers_429_and_those_in_it_are_served(app, http):
    with ThreadPoolExecutor(3) as pool:
        admitted = [pool.submit(http.post, "/chat", json={"memory": str(n)}) for n in range(3)]
        eventually(lambda: app.replier.held == 3)
        refused = http.post("/chat", json={})
        assert http.get("/ready").status_code == 200
        app.replier.released.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [answer.result().json()["model_input"] for answer in admitted] == ["0", "1", "2"]
    assert http.post("/chat", json={}).status_code == 200
    http.get("/anything-at-all")
    metrics = http.get("/metrics").text
    for status, count in ((200, 4), (429, 1)):
        assert (
            f'_requests_total{{method="POST",route="/chat",status="{status}"}} {count}.0' in metrics
        )
    assert 'audition_service_request_seconds_count{route="/chat"} 4.0' in metrics
    assert ('submission_id="m_v1"' in metrics, "anything" in metrics) == (True, False)


def test_callers_who_hang_up_free_their_slots(app, http):
    for _ in range(4):
        with pytest.raises(httpx.ReadTimeout):
            http.post("/chat", json={}, timeout=0.3)
        eventually(lambda: app.replier.held == 0)
    app.replier.released.set()
    assert http.post("/chat", json={}).status_code == 200


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 422, "request_malformed"),
        (b"[" * 100_000, 422, "request_malformed"),
        (b"[]", 422, "invalid_field"),
        (b'{"chat_histroy": []}', 422, "unknown_field"),
        (b'{"chat_history": [{"sender": "a"}]}', 422, "missing_field"),
        (TOM_AND_MARA, 422, "missing_field"),
        (b'{"memory": "\\ud83d"}', 422, "invalid_field"),
        (b'{"seed": 1e30}', 422, "invalid_field"),
        (b'{"memory": "%s"}' % (b"x" * (1 << 20)), 413, "request_too_large"),
        (b'{"bot_name": ""}', 500, "internal_error"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_error_has_a_code_and_a_fix_and_costs_no_slot(app, http, body, status, code):
    app.replier.released.set()
    for _ in range(4):
        response = http.post("/chat", content=body)
        error = response.json()["error"]
        assert (response.status_code, error["code"], bool(error["fix"])) == (status, code, True)


def test_a_stale_endpoint_never_reaches_another_model(http):
    stale = str(http.base_url).replace(SECRET, f"svc_{'0' * 40}")
    with ServiceCaller(stale, "other_v1") as service:
        assert not service.is_ready()
        with pytest.raises(TransientError, match="wrong_service") as refused:
            service.chat(ChatRequest(), timeout=60)
    assert "m_v1" not in str(refused.value)
