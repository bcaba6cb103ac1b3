import asyncio
import time
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from audition import Client
from audition.records import Status
from audition.web.remembered import Remembered
from tests.support.gateway import Site, refusal


@pytest.fixture
def site(registry, tmp_path, monkeypatch):
    """A gateway whose keys and records grow old only when the test says so."""
    monkeypatch.setattr("audition.web.gateway.CHAT_FRESH_SECONDS", 3600)
    with Site(registry, tmp_path, fresh_seconds=3600) as site:
        yield site


@pytest.fixture
def age(monkeypatch):
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600)
    return lambda: monkeypatch.setattr("audition.web.remembered.time", later)


def test_later_chats_read_nothing_from_the_registry(site):
    model, developer, queries = site.deploy("m"), site.caller("dev-1"), []
    openai = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    sa.event.listen(site.registry.database._engine, "before_execute", lambda *_: queries.append(1))
    developer.post(f"/models/{model}/chat").raise_for_status()
    first = len(queries)
    developer.post(f"/models/{model}/chat").raise_for_status()
    developer.post("/v1/chat/completions", json=openai).raise_for_status()
    assert len(queries) == first > 0
    stranger = site.caller("dev-2").post(f"/models/{model}/chat")
    assert refusal(stranger) == (404, "submission_not_found")


def test_a_key_revoked_elsewhere_stops_chatting_in_a_moment_and_all_else_at_once(site, age):
    path, developer = f"/models/{site.deploy('m')}/chat", site.caller("dev-1")
    developer.post(path).raise_for_status()
    site.registry.keys.revoke(site.registry.keys.list()[0].key_id)
    assert refusal(developer.get("/models/")) == (401, "key_invalid")
    age()
    assert refusal(developer.post(path)) == (401, "key_invalid")


def test_a_key_revoked_through_the_gateway_stops_chatting_at_once(site):
    path, developer = f"/models/{site.deploy('m')}/chat", site.caller("dev-1")
    developer.post(path).raise_for_status()
    key_id = site.registry.keys.list()[0].key_id
    Client(site.url, site.key("operator", "admin")).revoke_key(key_id)
    assert refusal(developer.post(path)) == (401, "key_invalid")


@pytest.mark.parametrize("has_service", [True, False])
def test_a_stopped_model_is_refused_in_a_moment_or_once_its_service_goes(site, age, has_service):
    model, developer = site.deploy("m"), site.caller("dev-1")
    developer.post(f"/models/{model}/chat").raise_for_status()
    site.registry.submissions.move(model, Status.TEARING_DOWN, actor="me", reason="it is done")
    age() if has_service else site.kill(model)
    assert refusal(developer.post(f"/models/{model}/chat")) == (409, "wrong_status")


def test_a_model_that_has_woken_answers_at_once(site):
    model, developer = site.deploy("m"), site.caller("dev-1")
    site.park(model)
    assert refusal(developer.post(f"/models/{model}/chat")) == (503, "waking")
    site.wake_if_wanted()
    assert developer.post(f"/models/{model}/chat").status_code == 200


def test_askers_share_a_read_and_nothing_is_held_for_wrong_or_old_names():
    async def ask():
        values, reads = Remembered(0.01, bool), []
        await values.get("wrong", lambda: None)
        assert not values._reads
        values._seconds = 3600
        await asyncio.gather(*(values.get("a", lambda: reads.append(1) or 1) for _ in range(5)))
        assert reads == [1]
        values._seconds = 0.01
        await values.get("b", lambda: 1)
        await asyncio.sleep(0.02)
        assert list(values._reads) == ["a"]

    asyncio.run(ask())
