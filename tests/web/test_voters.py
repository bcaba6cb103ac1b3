"""Who a vote is counted for, how many battles they get, and what is left of them in the log."""

import logging
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from audition.arena import leaderboard
from audition.base.errors import RefusedError
from audition.web.rates import Allowance, RateError, Rates
from tests.support.gateway import Site, refusal

PAGE = {"Audition-Page": "1"}


@pytest.fixture
def site(registry, tmp_path):
    """With two models, and caches that last until something outdates them."""
    with Site(registry, tmp_path / "a home", fresh_seconds=3600) as site:
        site.deploy("x"), site.deploy("y")
        yield site


def battle(caller, user, **fields):
    return caller.post("/battles", json={"user_id": user, **fields}, headers=PAGE)


def cast(caller, user, **fields):
    path = f"/battles/{battle(caller, user, **fields).json()['battle_id']}/vote"
    caller.post(path, json={"winner": "a"}, headers=PAGE).raise_for_status()


def signed_in(site, key):
    browser = site.caller()
    browser.post("/session", headers={"Authorization": f"Bearer {key}"})
    return browser


@pytest.mark.parametrize(("limits", "votes"), [({}, [4]), ({"voter_per_session": True}, [2, 2])])
def test_a_guest_cannot_pose_as_many_voters(site, limits, votes):
    site.limit(user_battles_per_minute=2, **limits)
    key = site.key("guests", "voter")
    for browser in (signed_in(site, key), signed_in(site, key)):
        cast(browser, "one"), cast(browser, "another")
        assert refusal(battle(browser, "a third")) == (429, "rate_limited")
    assert [each["votes"] for each in site.caller("me", "admin").get("/voters").json()] == votes


def test_a_user_over_the_limit_costs_the_keys_other_users_nothing(site):
    site.limit(user_battles_per_minute=1, battles_per_minute=3, voter_requests_per_minute=4)
    app = site.caller("app", "voter")
    answers = [battle(app, user) for user in "uuuuuvwx"]
    assert [each.status_code for each in answers] == [201, 429, 429, 429, 429, 201, 201, 429]
    for refused, whose in ((answers[1], "one user"), (answers[-1], "this key")):
        assert f"battles from {whose}" in refused.text
        assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert battle(site.caller("another app", "voter"), "u").status_code == 201


def test_invented_users_are_not_remembered(monkeypatch):
    rates, key = Rates(), Allowance("key", 5, "battles")

    def remembered():
        return len(rates._minutes)

    for n in range(100):
        with suppress(RateError):
            rates.count(Allowance(f"user {n}", 1, "battles"), key)
    assert remembered() == 6
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 61)
    monkeypatch.setattr("audition.web.rates.time", later)
    rates.count(key)
    assert remembered() == 1


def test_both_leaderboards_are_cached_until_the_votes_change(site, monkeypatch):
    fit, fits = leaderboard.fit_ratings, []
    monkeypatch.setattr(leaderboard, "fit_ratings", lambda *given: fits.append(1) or fit(*given))
    admin = site.caller("me", "admin")

    def battles():
        boards = [admin.get("/leaderboard", params={"style_control": on}) for on in (False, True)]
        return [board.json()[0]["num_battles"] for board in boards]

    assert battles() == [0, 0]
    cast(admin, 7)
    assert battles() == [1, 1]
    for path in ("/leaderboard.csv", "/"):
        assert admin.get(path).text != admin.get(path, params={"style_control": True}).text
    assert "only one voter" in admin.get("/").text
    assert len(fits) == 4

    (voter,) = (each["voter"] for each in admin.get("/voters").json())
    for path, left in [
        (f"/voters/{voter}/void", 0),
        (f"/voters/{voter}/restore", 1),
        ("/votes/forget", 0),
    ]:
        assert admin.post(path, json={"user_id": 7}).json()["votes"] == 1
        assert battles() == [left, left]


def test_no_log_or_metric_holds_a_users_id_or_chat(site, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "audition")
    user, chat = "private-user", {"messages": [{"role": "user", "content": "private-words"}]}
    admin = site.caller("me", "admin")

    def quote(request):
        raise RefusedError("invalid_field", f"It says {request.chat_history}.", "Say less.")

    def fail(*given, **named):
        raise ValueError(given, named) from KeyError(user)

    cast(admin, user, **chat)
    with monkeypatch.context() as patch:
        patch.setattr(site.registry.battles, "open", fail)
        patch.setattr(site.registry.voters, "set_voided", fail)
        assert refusal(battle(admin, user, **chat)) == (500, "internal_error")
        assert refusal(admin.post(f"/voters/{user}/void")) == (500, "internal_error")
    site.services["o-x_v1"].say = quote
    assert refusal(battle(admin, user, **chat)) == (503, "battle_void")
    assert admin.post("/votes/forget", json={"user_id": user}).json()["votes"] == 1

    for needed in ("is void: invalid_field", "POST /battles failed", "in fail", "KeyError"):
        assert needed in caplog.text
    assert "private-" not in caplog.text + admin.get("/metrics").text
