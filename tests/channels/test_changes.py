"""Making and changing channels, in process and through the gateway, and what that protects."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from audition import Client
from audition.arena.policy import Retirement
from audition.arena.retirement import review
from audition.base.errors import RefusedError, TransientError
from audition.cli.main import run
from audition.client import waking
from audition.reconciling.parking import Planner
from audition.records import Status
from audition.registry.decisions import Decisions
from audition.runtime.parking_settings import ParkingSettings
from audition.scoring.settings import Evaluation
from tests.arena.votes import write_votes
from tests.support.gateway import code_of, refusal
from tests.web.databases import on_both_databases


def stop(site, model, status=Status.INACTIVE):
    site.registry.submissions.move(model, status, actor="me", reason="a test")


@on_both_databases
def test_each_change_has_its_history_an_event_and_a_way_back(client, site):
    a, b, c = map(site.deploy, "abc")
    first = client.set_channel("app", {a: 9, b: 1}, fallback=c, sticky=True)
    assert first["members"] == [
        {"submission_id": a, "weight": 9},
        {"submission_id": b, "weight": 1},
    ]
    assert client.set_channel("app", {a: 9, b: 1}, fallback=c, sticky=True) == first
    assert code_of(client.rollback_channel, "app") == "wrong_status"

    second = client.set_channel("app", client.show(b), keep_chats=True)
    assert second.in_words() == f"{b}=1 --keep-chats"
    assert client.rollback_channel("app").in_words() == f"{first.in_words()} --keep-chats"
    assert client.rollback_channel("app").in_words() == second.in_words()
    kinds = ["set", "set", "rolled_back", "rolled_back"]
    assert [[change.kind for change in each.history] for each in client.channels()] == [kinds]

    assert client.delete_channel("app").members == second.members
    assert (client.channels(), code_of(client.channel, "app")) == ([], "channel_not_found")
    assert len(client.set_channel("app", [a, b]).history) == 1
    sent = [each["event"] for each in site.prefect.events]
    assert sent == [f"audition.channel.{kind}" for kind in (*kinds, "deleted", "set")]


def test_a_change_needs_no_prefect_and_its_event_comes_later(admin, site):
    a, b = map(site.deploy, "ab")
    admin.channels()
    site.prefect.is_down = True
    admin.set_channel("app", a)
    site.prefect.is_down = False
    admin.set_channel("app", b)
    champions = [each["payload"]["lineup"]["members"][0] for each in site.prefect.events]
    assert [each["submission_id"] for each in champions] == [a, b]


def test_a_mistake_is_refused_and_changes_nothing(client, site):
    a, b, stopped = map(site.deploy, "abc")
    stop(site, stopped)
    before = client.set_channel("app", a)
    for name in ("", "App", "a b", "a/b", "..", "-a", "a" * 49, a):
        assert code_of(client.set_channel, name, a) == "invalid_field", name
    for weight in (0, -1, float("nan"), float("inf"), 1e7, True, "1"):
        assert code_of(client.set_channel, "app", {a: weight}) == "invalid_field", weight
    assert code_of(client.set_channel, "app", []) == "invalid_field"
    assert code_of(client.set_channel, "app", [f"m_v{n}" for n in range(17)]) == "invalid_field"
    assert code_of(client.set_channel, "app", a, fallback=a) == "invalid_field"
    assert code_of(client.set_channel, "app", [b, "absent_v1"]) == "submission_not_found"
    assert code_of(client.set_channel, "app", b, fallback=stopped) == "wrong_status"
    assert client.channels() == [before]


def test_a_rollback_drops_a_stopped_fallback_and_refuses_a_stopped_member(client, site):
    a, b, c = map(site.deploy, "abc")
    client.set_channel("app", a, fallback=c), client.set_channel("app", b)
    stop(site, c)
    assert client.rollback_channel("app").in_words() == f"{a}=1"
    stop(site, b)
    assert code_of(client.rollback_channel, "app") == "wrong_status"


@pytest.mark.parametrize("role", ["member", "fallback"])
def test_nobody_stops_a_model_until_it_leaves_its_channel(client, site, role):
    a, b = map(site.deploy, "ab")
    client.set_channel("app", a, fallback=b)
    model, owner = a if role == "member" else b, site.caller("dev-1")
    assert {code_of(verb, model) for verb in (client.deactivate, client.teardown)} == {"in_channel"}
    for verb in ("deactivate", "teardown", "redeploy"):
        assert refusal(owner.post(f"/models/{model}/{verb}")) == (409, "in_channel")
    # As a flow does that was started from the Prefect UI.
    for status in (Status.INACTIVE, Status.TEARING_DOWN):
        assert code_of(stop, site, model, status) == "in_channel"
    assert site.prefect.runs == {}
    client.redeploy(model)
    assert refusal(owner.post(f"/models/{model}/cancel")) == (409, "in_channel")
    client.delete_channel("app")
    stop(site, model, Status.TEARING_DOWN)


def test_the_schedule_spares_a_member_even_if_it_joins_after_the_decision(local, site, tmp_path):
    a, b, loser = map(site.deploy, "abc")
    local.import_votes(write_votes(tmp_path / "v.csv", (a, loser, 150, 30), (b, loser, 150, 30)))
    (action,) = review(site.registry, Retirement(), lambda _: None).actions
    local.set_channel("app", a, fallback=loser)
    assert not Decisions(site.registry.database).begin(action, min_active=0, run_id="r", actor="r")
    (spared,) = local.auto_deactivate(dry_run=True).spared
    assert (spared.target, spared.reason[-34:]) == (loser, "but it answers for the channel app")


def test_a_member_is_never_parked_and_a_parked_one_that_joins_is_woken(local, site):
    a, b, c, d = map(site.deploy, "abcd")
    site.park(b)
    local.set_channel("app", a, fallback=b)
    settings = ParkingSettings(idle_minutes=1e-9, max_running=2)
    planner = Planner(site.registry, settings, None, Retirement(), Evaluation())
    occupancy = site.registry.slots.occupancy()
    long_ago = [
        replace(each, ready_at=each.since - timedelta(days=1)) for each in occupancy.services
    ]
    moves = planner.moves(replace(occupancy, services=long_ago))
    service = {model: local.show(model).service.id for model in (a, b, c, d)}
    assert (set(moves.park), set(moves.wake)) == ({service[c], service[d]}, {service[b]})


def test_a_change_to_parked_models_waits_until_one_answers(client, site, monkeypatch):
    old, new = site.deploy("old"), site.deploy("new")
    client.set_channel("app", old)
    meanwhile = []

    def wake(_):
        meanwhile.append(client.channel_chat("app", "Hi").submission_id)
        site.wake_if_wanted()
        return 0

    monkeypatch.setattr(waking, "wait_fixed", lambda _: wake)
    site.park(new)
    assert client.set_channel("app", new).champion == new
    site.park(old)
    assert client.rollback_channel("app").champion == old
    assert meanwhile == [old, new]


def test_a_parked_model_that_needs_the_old_members_slot_joins_at_once(local, site):
    old, new = site.deploy("old"), site.deploy("new")
    local.set_channel("app", old)
    site.park(new)
    with pytest.raises(TransientError, match="app stays as it is"):
        local.set_channel("app", new, timeout=0)
    settings = ParkingSettings(max_running=1)
    planner = Planner(site.registry, settings, None, Retirement(), Evaluation())
    shut_out = planner.moves(site.registry.slots.occupancy()).shut_out
    site.registry.facts.set("shut_out", " ".join(shut_out))  # As the service watch does.
    assert local.set_channel("app", new, timeout=0).champion == new


def test_the_commands_take_prefixes_and_weights(local, site, capsys):
    def audition(*arguments, status=0):
        assert run(arguments) == status
        return capsys.readouterr().out

    a, b, c = map(site.deploy, ("alpha", "beta", "gamma"))
    audition("channel", "set", "app", "o-al=2.5", b, "--fallback", "o-g", "--sticky")
    assert audition("channel", "list") == f"app  {a}=2.5 {b}=1 --fallback {c} --sticky\n"
    reply = json.loads(audition("--json", "channel", "chat", "app", "Hi", "--user", "u"))
    assert audition("feedback", reply["reply_id"], "UP") == "Counted `up`.\n"
    assert "100.0% (2.5% to 100.0%)" in audition("channel", "show", "app")
    for members in ([f"{a}=x"], [a, "o-al"], [f"{a}=0"]):
        audition("channel", "set", "app", *members, status=2)


def test_only_an_admin_who_takes_a_channel_for_a_submission_is_told_so(client, site):
    client.set_channel("shop", site.deploy("a", developer="dev-1"))
    with pytest.raises(RefusedError, match="audition channel chat shop"):
        client.resolve("shop")
    with pytest.raises(RefusedError, match="There is no submission"):
        Client(site.url, site.key("dev-1")).resolve("shop")
