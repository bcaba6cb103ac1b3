"""Chats with a channel, through the real gateway, before scripted services."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import openai
import pytest

from audition.base.errors import PermanentError, RefusedError, TransientError
from audition.channels import rollback
from audition.records import Status
from audition.records.channels import Faults
from audition.registry.tables import channel_replies, channels, now
from audition.serving.streaming import ReplyInProgress
from tests.channels.test_feedback import pairs_of
from tests.support.gateway import Site, code_of, refusal
from tests.support.stack import eventually
from tests.web.test_openai import HELLO, connect


def ask(app, **fields):
    return app.post("/channels/app/chat", json=fields)


def who(app, **fields):
    return ask(app, **fields).raise_for_status().json()["submission_id"]


def failing(kind=PermanentError, code="engine_failed"):
    def say(_):
        raise kind(code, "It went wrong.", "Mend it.")

    return say


def counts(admin):
    return {t.submission_id: (t.replies, t.failures) for t in admin.channel("app").traffic}


def test_a_conversation_blends_the_members_unless_users_are_sticky(admin, app, site):
    a, b = map(site.deploy, "ab")
    admin.set_channel("app", [a, b])
    assert {who(app, user_id="u") for _ in range(30)} == {a, b}
    admin.set_channel("app", [a, b], sticky=True)
    members = [who(app, user_id=n) for n in range(24)]
    assert set(members) == {a, b}
    # Another key of the same app, and OpenAI's route.
    client = connect(site, site.key("shop", "app"))
    chats = (
        client.chat.completions.create(model="app", messages=HELLO, user=str(n)) for n in range(24)
    )
    assert [each.model for each in chats] == members


def test_a_request_goes_to_another_member_and_then_to_the_fallback(client, site):
    busy = site.deploy("busy", failing(TransientError, "overloaded"))
    broken, dead, parked, spare = site.deploy("broken", failing()), *map(site.deploy, "dps")
    client.set_channel("app", [busy, broken, dead, parked], fallback=spare)
    site.kill(dead), site.park(parked)
    reply = client.channel_chat("app", "Hi")
    assert (reply.submission_id, reply.model_output) == (spare, " I am s.")
    assert counts(client) == {**dict.fromkeys((busy, broken, dead, parked), (0, 1)), spare: (1, 0)}
    assert (site.services[broken].asked.total(), site.services[parked].asked.total()) == (1, 0)
    site.kill(spare)
    assert code_of(client.channel_chat, "app", "Hi") == "overloaded"
    assert code_of(client.channel_chat, "other", "Hi") == "channel_not_found"


def test_when_nobody_answers_the_error_says_why_and_names_no_model(admin, app, site):
    refusing = site.deploy("r", failing(RefusedError, "context_exceeded"))
    broken, parked = site.deploy("secret", failing()), site.deploy("p")
    site.park(parked)
    for members, expected in [
        ([refusing], (422, "context_exceeded")),
        ([refusing, broken], (503, "channel_unavailable")),
        ([broken, parked], (503, "waking")),
    ]:
        admin.set_channel("app", members)
        answer = ask(app)
        assert (refusal(answer), "secret" in answer.text) == (expected, False)
    assert refusing not in counts(admin)


def test_an_app_gets_the_public_name_of_a_private_member(admin, app, site):
    admin.set_channel("app", model := site.deploy("secret", lambda _: "Hi", alias="private-1"))
    client = connect(site, site.key("shop", "app"))
    stream = client.chat.completions.create(model="app", messages=HELLO, stream=True)
    assert {who(app), *(chunk.model for chunk in stream)} == {"private-1"}
    assert admin.channel_chat("app", "Hi").submission_id == model


def test_a_request_leaves_a_member_that_is_found_to_have_hung(admin, app, site):
    hung, spare = site.deploy("hung", lambda _: None), site.deploy("spare")
    admin.set_channel("app", hung, fallback=spare)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(who, app)
        eventually(lambda: site.services[hung].at_once)
        services = site.registry.services
        services.note_unhealthy(services.get(admin.show(hung).service.id).id)
        assert waiting.result() == spare
    assert (who(app), site.services[hung].asked.total()) == (spare, 1)
    eventually(lambda: not site.services[hung].at_once)


def test_a_replica_that_has_not_seen_a_change_fails_no_request(local, site, registry, tmp_path):
    a, b = map(site.deploy, "ab")
    with Site(registry, tmp_path, fresh_seconds=3600) as replica:
        app = replica.caller("shop", "app")
        assert refusal(ask(app)) == (404, "channel_not_found")
        local.set_channel("app", a)
        assert who(app) == a
        local.set_channel("app", b)
        assert who(app) == a
        registry.submissions.move(a, Status.TEARING_DOWN, actor="me", reason="it has left")
        site.kill(a)
        assert who(app) == b


def test_openais_client_lists_a_channel_and_gets_its_tokens_as_they_are_made(admin, site):
    read = threading.Event()

    def slowly(_):
        yield from (" ", "One", " ")
        while not read.is_set():
            yield None
        yield from ("two", "\n")

    model = site.deploy("m", slowly)
    admin.set_channel("app", model)
    client = connect(site, site.key("shop", "app"))
    assert (
        [each.id for each in client.models.list()] == ["app"] == [client.models.retrieve("app").id]
    )
    assert [each.id for each in connect(site, site.key("dev-1")).models.list()] == [model]
    stream = client.chat.completions.create(model="app", messages=HELLO, stream=True)
    first = next(stream)
    read.set()
    chunks = [first, *stream]
    assert [each.choices[0].delta.content for each in chunks] == ["One", " two", None]
    assert {(each.id, each.model) for each in chunks} == {(first.id, model)}
    whole = client.post("/completions", body={"model": "app", "prompt": "Hi"}, cast_to=object)
    assert whole["choices"][0]["text"] == " One two\n"
    with pytest.raises(openai.NotFoundError, match="no channel 'gpt-4o'"):
        client.chat.completions.create(model="gpt-4o", messages=HELLO)
    with pytest.raises(openai.NotFoundError):
        connect(site, site.key("dev-1")).chat.completions.create(model="app", messages=HELLO)


def test_if_a_member_dies_in_mid_stream_the_next_goes_on_from_there(admin, site, monkeypatch):
    def dying(_):
        yield from (" Once", " upon", None)
        raise PermanentError("engine_failed", "It died.", "Mend it.")

    async def read_late(reply, pieces=ReplyInProgress.pieces):
        """As for a slow reader: the next member has answered before the first piece is sent."""
        await asyncio.wait([reply.task])
        async for piece in pieces(reply):
            yield piece

    monkeypatch.setattr(ReplyInProgress, "pieces", read_late)
    dies, heir = site.deploy("dies", dying), site.deploy("heir", lambda r: f" <{r.begun}> a time")
    admin.set_channel("app", dies, fallback=heir)
    client = connect(site, site.key("shop", "app"))
    chunks = client.chat.completions.create(model="app", messages=HELLO, stream=True)
    assert [(each.model, each.choices[0].delta.content) for each in chunks] == [
        (dies, "Once"),
        (dies, " upon"),
        (heir, " < Once upon> a time"),
        (heir, None),
    ]

    site.kill(heir)
    with pytest.raises(openai.APIError, match="No model of the channel app answered"):
        list(client.chat.completions.create(model="app", messages=HELLO, stream=True))


def test_a_user_who_stops_a_stream_stops_the_model_and_can_still_give_feedback(admin, site):
    def endless(_):
        yield "On and on"
        while True:
            yield None

    admin.set_channel("app", model := site.deploy("m", endless))
    client = connect(site, key := site.key("shop", "app"))
    with client.chat.completions.create(model="app", messages=HELLO, stream=True) as stream:
        body = {"reply_id": next(stream).id, "kind": "retry"}
    eventually(lambda: not site.services[model].at_once)
    answer = site.caller().post("/feedback", json=body, headers={"Authorization": f"Bearer {key}"})
    assert answer.json() == body | {"is_new": True}


@pytest.mark.parametrize(
    ("requests", "failed", "seconds", "expected"),
    [(99, 20, 60, True), (100, 20, 60, False), (19, 19, 600, False), (5000, 5000, 59, False)],
)
def test_a_champion_must_fail_often_and_for_long(requests, failed, seconds, expected):
    faults = Faults(champion="m", requests=requests, failed=failed, seconds=seconds)
    assert rollback.fails_too_many(faults) is expected


@pytest.mark.parametrize(
    ("code", "options", "others_answer", "is_rolled_back"),
    [
        ("engine_failed", {"auto_promote": True}, True, True),
        ("engine_failed", {}, True, False),
        ("overloaded", {"auto_promote": True}, True, False),
        ("engine_failed", {"auto_promote": True}, False, False),
    ],
)
def test_only_its_own_faults_roll_a_champion_back(
    admin, app, site, code, options, others_answer, is_rolled_back
):
    champion = site.deploy("new", failing(TransientError, code))
    spare = site.deploy("old", None if others_answer else failing())
    admin.set_channel("app", champion, fallback=spare, **options)
    for _ in range(rollback.MIN_FAILED):
        ask(app)
    assert admin.channel("app").champion == champion
    earlier, database = now() - timedelta(minutes=2), site.registry.database
    database.write(channel_replies.update().values(created_at=earlier))
    database.write(channels.update().values(changed_at=earlier))
    ask(app)
    shown = admin.channel("app")
    assert (shown.champion == spare) is is_rolled_back
    if is_rolled_back:
        assert shown.history[-1].reason == f"{champion} failed 21 of its last 21 requests"
        assert site.prefect.events[-1]["payload"]["evidence"]["failed"] == 21
        assert admin.rollback_channel("app").champion == champion


def test_the_example_app_chats_and_its_users_choices_become_pairs(admin, site):
    said = iter(["Go away.", "Come in!", "No bread."])
    admin.set_channel("app", site.deploy("m", lambda _: next(said)), keep_chats=True)
    example = Path(__file__).parents[2] / "examples/channel_app.py"
    keys = {"OPENAI_BASE_URL": f"{site.url}/v1", "OPENAI_API_KEY": site.key("shop", "app")}
    done = subprocess.run(
        [sys.executable, example, "app", "ann"],
        input="Hello\n/down\n/retry\n/up\nAny bread?\n/edit Fresh bread!\n",
        env=os.environ | keys | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("Go away.\nCome in!\nNo bread.\n", "")
    assert set(admin.channel("app").traffic[0].feedback_counts.values()) == {1}
    pairs = {(each.chosen, each.rejected) for each in pairs_of(site)}
    assert pairs == {("Come in!", "Go away."), ("Fresh bread!", "No bread.")}
