"""The routes, on a real server, in front of a replier that answers when told to."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from audition.base.errors import PermanentError, TransientError
from audition.prompting.chat import ChatRequest, Reply
from audition.runtime.caller import ServiceCaller
from audition.serving import variants
from audition.serving.app import ChatApp
from audition.serving.variants import ServedVariants
from tests.support.scripted import SECRET, ScriptedService, listing, served, spec_of, variant_of
from tests.support.stack import eventually

SPEC = spec_of(max_batch_candidates=8, max_queued_requests=1)
OTHERS_SECRET = "svc_" + "07" * 20
MINE, OTHERS = variant_of(), variant_of("m_v2", OTHERS_SECRET)
TOM_AND_MARA = json.dumps({"chat_history": [{"sender": s, "message": ""} for s in ("Tom", "Mara")]})


class HeldReplier:
    alive = True

    def __init__(self):
        self.released, self.held, self.listed = threading.Event(), 0, listing(MINE)

    def read_store(self):
        if isinstance(self.listed, Exception):
            raise self.listed
        return self.listed

    def responder(self, variant):
        if variant.formatter == "tokenizer":
            raise PermanentError("context_exceeded", "Too long.", "Shorten it.")
        return self

    async def watch(self):
        pass

    async def reply(self, request, caller, on_text):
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
    models = HeldReplier()
    app = ChatApp(SPEC, ServedVariants(models.read_store))
    app.models = models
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
    app.models.released.set()
    with served(app.asgi) as url, httpx.Client(base_url=url, trust_env=False) as stranger:
        assert stranger.get("/health").json() == {"alive": True}
        for claimed in ("m_v1", "other_v1"):
            ready = stranger.get("/ready", headers={"Audition-Submission": claimed})
            assert ready.json() == {"ready": True}
        wrong, digest = f"/svc_{'0' * 40}", f"/{MINE.secret_digest}"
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
    app.models.alive = False
    assert statuses() == (503, 503)
    app.models = None
    assert statuses() == (200, 503)
    assert http.post("/chat", json={}).json()["error"]["code"] == "not_ready"


def test_a_full_queue_answers_429_and_those_in_it_are_served(app, http):
    with ThreadPoolExecutor(3) as pool:
        admitted = [pool.submit(http.post, "/chat", json={"memory": str(n)}) for n in range(3)]
        eventually(lambda: app.models.held == 3)
        refused = http.post("/chat", json={})
        assert http.get("/ready").status_code == 200
        app.models.released.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert [answer.result().json()["model_input"] for answer in admitted] == ["0", "1", "2"]
    assert http.post("/chat", json={}).status_code == 200
    http.get("/anything-at-all")
    metrics = http.get("/metrics").text
    own = 'submission_id="m_v1"'
    for status, count in ((200, 4), (429, 1)):
        assert (
            f'_requests_total{{method="POST",route="/chat",status="{status}",{own}}} {count}.0'
            in metrics
        )
    assert f'audition_service_request_seconds_count{{route="/chat",{own}}} 4.0' in metrics
    assert ('submission_id="m_v1"' in metrics, "anything" in metrics) == (True, False)


def test_callers_who_hang_up_free_their_slots(app, http):
    for _ in range(4):
        with pytest.raises(httpx.ReadTimeout):
            http.post("/chat", json={}, timeout=0.3)
        eventually(lambda: app.models.held == 0)
    app.models.released.set()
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
    app.models.released.set()
    for _ in range(4):
        response = http.post("/chat", content=body)
        error = response.json()["error"]
        assert (response.status_code, error["code"], bool(error["fix"])) == (status, code, True)


def test_a_service_that_starts_while_the_store_is_away_is_not_taken_for_another(app):
    app.models.listed = OSError("The store is away.")
    app.models.released.set()
    with served(app.asgi) as url, ServiceCaller(f"{url}/{SECRET}", "m_v1") as service:
        with pytest.raises(TransientError, match=r"not_ready.*the store"):
            service.chat(ChatRequest(), timeout=60)
        app.models.listed = listing(MINE)
        assert service.chat(ChatRequest(memory="back"), timeout=60).model_input == "back"


def test_a_stale_endpoint_never_reaches_another_model(http):
    stale = str(http.base_url).replace(SECRET, f"svc_{'0' * 40}")
    with ServiceCaller(stale, "other_v1") as service:
        assert not service.is_ready()
        with pytest.raises(TransientError, match="wrong_service") as refused:
            service.chat(ChatRequest(), timeout=60)
    assert "m_v1" not in str(refused.value)


def others(http, route):
    return f"{str(http.base_url).replace(SECRET, OTHERS_SECRET)}{route}"


def test_a_new_variant_is_served_at_once_and_one_that_has_gone_soon_is_not(app, http, monkeypatch):
    monkeypatch.setattr(variants, "LOOK_SECONDS", 0.05)
    app.models.released.set()
    assert http.post(others(http, "chat"), json={}).status_code == 401
    app.models.listed = listing(MINE, OTHERS, edition=2)
    assert http.post(others(http, "chat"), json={}).status_code == 200
    app.models.listed = listing(MINE, edition=3)
    eventually(lambda: http.post(others(http, "chat"), json={}).status_code == 401)
    assert http.post("/chat", json={}).status_code == 200


@pytest.mark.parametrize(
    "found",
    [OSError("The store is away."), None, b"{", listing(OTHERS, edition=0)],
    ids=["an outage", "no list", "half a list", "an earlier list"],
)
def test_the_variants_that_it_knows_outlast_a_bad_read(app, http, found):
    assert http.get("/ready").status_code == 200
    app.models.listed = found
    assert http.get(others(http, "ready")).status_code == 401  # This has read the store again.
    assert http.get("/ready").status_code == 200


def test_a_flood_fills_only_its_own_queue_and_shows_only_in_its_own_metrics(app, http):
    app.models.listed = listing(MINE, OTHERS, edition=2)
    with ThreadPoolExecutor(4) as pool:
        flood = [pool.submit(http.post, others(http, "chat"), json={}) for _ in range(3)]
        eventually(lambda: app.models.held == 3)
        assert http.post(others(http, "chat"), json={}).status_code == 429
        mine = pool.submit(http.post, "/chat", json={})
        eventually(lambda: http.get("/ready").json()["users"] == 1)
        app.models.released.set()
    assert [each.result().status_code for each in (*flood, mine)] == [200] * 4
    own, theirs = http.get("/metrics").text, http.get(others(http, "metrics")).text
    assert ("m_v2" in own, "m_v1" in theirs) == (False, False)
    assert 'audition_service_overloads_total{submission_id="m_v1"} 0.0' in own
    assert 'audition_service_overloads_total{submission_id="m_v2"} 1.0' in theirs


def test_a_variant_that_cannot_be_served_says_why_and_harms_no_other(app, http):
    refused = variant_of("m_v2", OTHERS_SECRET, formatter="tokenizer")
    app.models.listed = listing(MINE, refused, edition=2)
    with ServiceCaller(others(http, ""), "m_v2") as service, pytest.raises(PermanentError) as error:
        service.is_ready_or_refuses()
    assert (error.value.code, http.get("/ready").status_code) == ("context_exceeded", 200)


def test_a_check_and_background_work_ask_for_their_prompts_not_to_be_kept():
    service = ScriptedService("m_v1", lambda _: "Hi")
    with service.serving() as endpoint:
        for keeps, background in ((True, False), (False, False), (True, True)):
            with ServiceCaller(endpoint, "m_v1", keeps_prompts=keeps) as caller:
                caller.chat(ChatRequest(), 60, background=background)
    assert service.callers == ["", None, None]


def test_it_tells_chats_from_battles_and_both_from_background_work(app, http):
    app.models.released.set()

    def used_after(priority):
        http.post("/chat", json={}, headers={"Audition-Priority": priority}).raise_for_status()
        state = http.get("/ready").json()
        return [state[name] is not None for name in ("idle_seconds", "chat_idle_seconds")]

    used = [used_after(priority) for priority in ("background", "battle", "")]
    assert used == [[False, False], [True, False], [True, True]]
