"""Invite links: who gets a place, who counts as the same guest, and what revoking ends."""

from datetime import datetime, timedelta

import pytest

from audition import Client
from audition.base.redaction import redact
from audition.registry.tables import now
from tests.support.gateway import code_of, refusal
from tests.web.databases import on_both_databases
from tests.web.test_voters import PAGE, battle, cast, signed_in


@pytest.fixture
def admin(site):
    return Client(site.url, site.key("operator", "admin"))


def accept(browser, token=None, headers=PAGE):
    return browser.post("/session/invite", json={"token": token}, headers=headers)


def guest_of(site, invite):
    accept(browser := site.caller(), invite.token).raise_for_status()
    return browser


def test_an_invite_has_finite_defaults_and_its_token_is_shown_once(site, tmp_path):
    admin, origin = site.caller("operator", "admin"), {"Origin": "https://arena.example"}
    made = admin.post("/invites", json={"name": " Book club "}, headers=origin).json()
    token = made.pop("token")
    assert made.pop("url") == f"https://arena.example/sign-in#invite={token}"
    assert admin.get("/invites").json() == [made]
    assert (made["name"], made["max_guests"], made["state"]) == ("Book club", 25, "open")
    created, expires = (datetime.fromisoformat(made[f]) for f in ("created_at", "expires_at"))
    assert expires - created == timedelta(days=14)

    answer = accept(browser := site.caller(), token, PAGE | origin)
    cookies = answer.headers.get_list("Set-Cookie")
    assert [("HttpOnly" in each, "Secure" in each) for each in cookies] == [(True, True)] * 2
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("registry.db*"))
    secrets = [token.rpartition("_")[2], *browser.cookies.values()]
    assert [each for each in secrets if each.encode() in stored] == []
    assert redact(f"see {token}") == "see [redacted]"
    for secret in (token, *browser.cookies.values()):  # With a key, one could name many users.
        as_key = site.caller().get("/leaderboard", headers={"Authorization": f"Bearer {secret}"})
        assert refusal(as_key) == (401, "key_invalid")

    bad = [{"name": n} for n in ("", "a\nb", "x" * 101)]
    bad += [{"max_guests": n} for n in (0, 10_001, True)] + [{"days": n} for n in (0, 366, "nan")]
    for fields in bad:
        refused = admin.post("/invites", json={"name": "n"} | fields)
        assert refusal(refused) == (422, "invalid_field")


def test_a_guest_who_comes_back_is_the_same_guest_and_takes_no_place(site, admin, monkeypatch):
    invite, other = admin.create_invite("Book club", max_guests=1), admin.create_invite("Other")
    browser, stranger = site.caller(), site.caller()
    assert refusal(accept(browser)) == (401, "key_missing")
    guest = accept(browser, invite.token).json()
    assert (guest["name"], guest["role"]) == ("Book club, guest 1", "voter")
    assert accept(browser, invite.token).json() == guest
    assert refusal(accept(stranger, invite.token)) == (409, "invite_full")

    def comes_back(token):
        browser.post("/session/end", headers=PAGE)
        assert browser.get("/leaderboard").status_code == 401
        return accept(browser, token).json() == guest and browser.get("/leaderboard").is_success

    assert [comes_back(token) for token in (invite.token, None, other.token)] == [True] * 3
    assert [(each.guests, each.state) for each in admin.invites()] == [(1, "full"), (0, "open")]

    later = now() + timedelta(days=15)  # The session has expired too.
    for module in ("invites", "keys"):
        monkeypatch.setattr(f"audition.registry.{module}.now", lambda: later)
    assert refusal(browser.get("/leaderboard")) == (401, "key_invalid")
    assert refusal(accept(stranger, other.token)) == (410, "invite_expired")
    assert comes_back(invite.token)


def test_a_browser_with_a_key_keeps_its_session(site, admin):
    invite, browser = admin.create_invite("Book club"), signed_in(site, site.key("ann"))
    answer = accept(browser, invite.token)
    assert (answer.json()["name"], "Set-Cookie" in answer.headers) == ("ann", False)
    assert admin.invites()[0].guests == 0


def test_other_sites_and_wrong_tokens_are_refused(site, admin):
    site.limit(failed_sign_ins_per_minute=2)
    token, browser = admin.create_invite("Book club").token, site.caller()
    for headers in ({}, PAGE | {"Sec-Fetch-Site": "same-site"}):
        assert refusal(accept(browser, token, headers)) == (403, "forbidden")
    assert refusal(accept(browser, token[:-1])) == (401, "invite_invalid")
    assert browser.get("/leaderboard", headers={"Authorization": "Bearer no"}).status_code == 401
    assert refusal(accept(browser, "")) == (429, "rate_limited")
    assert accept(browser, token).json()["name"] == "Book club, guest 1"


@on_both_databases
def test_a_guests_name_is_no_other_keys(site, admin):
    site.key("100%, guest 2", "voter")
    first, second = admin.create_invite("100%"), admin.create_invite("100%")
    names = [accept(site.caller(), each.token).json()["name"] for each in (first, first, second)]
    assert names == ["100%, guest 1", "100%, guest 3", "100%, guest 4"]
    assert code_of(admin.create_key, names[0], "voter") == "invalid_field"
    listed = admin.keys()
    assert [key.name for key in listed] == ["operator", "100%, guest 2"]


def test_each_guest_is_one_voter_with_their_own_battles_and_allowance(site, admin):
    site.deploy("x"), site.deploy("y")
    site.limit(user_battles_per_minute=2, voter_per_session=True)
    invite = admin.create_invite("Club")
    one, two = guest_of(site, invite), guest_of(site, invite)
    for _ in range(2):
        cast(one, "a new name")
        one.post("/session/end", headers=PAGE), accept(one)
    assert refusal(battle(one, "u")) == (429, "rate_limited")
    cast(two, "u")
    assert one.get(f"/battles/{battle(two, 'u').json()['battle_id']}").status_code == 404
    assert [each.votes for each in admin.voters()] == [2, 1]

    assert admin.void_voter("Club, guest 1").votes == 2
    forgotten = admin.forget_user("Club, guest 2")
    assert (forgotten.votes, forgotten.battles) == (1, 2)
    assert [(each.votes, each.voided) for each in admin.voters()] == [(2, True)]
    assert admin.forget_user(admin.voters()[0].voter).battles == 2


@on_both_databases
def test_revoking_ends_its_guests_sessions_and_can_void_their_votes(site, admin):
    site.deploy("x"), site.deploy("y")
    leaked, other = admin.create_invite("Leaked"), admin.create_invite("Other")
    guests, bystander = [guest_of(site, leaked) for _ in range(2)], guest_of(site, other)
    for browser in (*guests, bystander):
        cast(browser, "u")

    assert admin.revoke_invite(leaked.url).state == "revoked"
    for browser in guests:
        assert refusal(browser.get("/leaderboard")) == (401, "key_invalid")
        assert refusal(accept(browser)) == (401, "key_missing")
        assert refusal(accept(browser, leaked.token)) == (410, "invite_revoked")
    assert admin.leaderboard()[0].num_battles == 3
    admin.revoke_invite(leaked.invite_id[:6], void=True)
    assert bystander.get("/leaderboard").json()[0]["num_battles"] == 1
    assert admin.revoke_invite(admin.create_invite("Unused").invite_id, void=True).guests == 0
    assert {code_of(admin.revoke_invite, n) for n in ("0" * 12, "a/b", "")} == {"invite_not_found"}
