"""Which key reaches which route, and what a key may spend."""

import re
import uuid
from datetime import timedelta

import pytest

from audition import Client
from audition.records import JudgedReply
from audition.registry.replies import Saved
from audition.scoring.shares import tally
from audition.scoring.topic import everyday_conversations
from audition.web import pages
from tests.support.gateway import refusal
from tests.web.databases import on_both_databases

PAGES = {f"GET {route.path}" for router in pages.ROUTERS for route in router.routes}
OPEN = {"GET /health", "GET /ready", "GET /sign-in"}
PEOPLE = {
    "GET /",
    "GET /characters",
    "GET /home",
    "GET /leaderboard",
    "GET /leaderboard.csv",
    "GET /leaderboard/head-to-head",
    "GET /metrics",
    "POST /characters/read",
    "POST /markdown",
    "POST /session",
    "POST /session/end",
}
VOTERS = {"GET /arena", "POST /battles"}
CHANNELS = {"POST /channels/{name}/chat", "POST /feedback"}
OWN_BATTLE = {
    "GET /battles/{battle_id}",
    "GET /battles/{battle_id}/request",
    "POST /battles/{battle_id}/vote",
}
DEVELOPERS = {
    "GET /rewards",
    "GET /services",
    "GET /submissions",
    "GET /submit",
    "POST /models/sweep",
    "POST /models/check",
    "POST /models/preview",
    "POST /models/read",
    "GET /models/",
    "GET /names",
    "GET /names/listed",
    "POST /models/submit",
    "GET /v1/models",
}
COMPLETIONS = {"POST /v1/chat/completions", "POST /v1/completions"}
OWN_MODEL = {
    "GET /models/{submission_id}",
    "GET /models/{submission_id}/logs",
    "GET /models/{submission_id}/ratings",
    "GET /models/{submission_id}/replies",
    "GET /models/{submission_id}/runs/{run_id}",
    "GET /models/{submission_id}/timeline",
    "GET /models/checks/{check_id}",
    "GET /names/resolve",
    "GET /compare",
    "GET /submissions/{submission_id}",
    "GET /submissions/{submission_id}/chat",
    "GET /submissions/{submission_id}/log",
    "GET /submissions/{submission_id}/ratings",
    "GET /v1/models/{submission_id}",
    *COMPLETIONS,
    "POST /models/compare",
    "POST /models/{submission_id}/cancel",
    "POST /models/{submission_id}/chat",
    "POST /models/{submission_id}/deactivate",
    "POST /models/{submission_id}/evaluate",
    "POST /models/{submission_id}/profile",
    "POST /models/{submission_id}/redeploy",
    "POST /models/{submission_id}/resubmit",
    "POST /models/{submission_id}/runs/{run_id}/settle",
    "POST /models/{submission_id}/teardown",
}
ADMINS = {
    "GET /auto-deactivate",
    "GET /invites",
    "GET /keys",
    "POST /invites",
    "POST /invites/{invite_id}/revoke",
    "POST /keys",
    "POST /keys/{key_id}/revoke",
    "GET /channels",
    "GET /channels/{name}",
    "GET /channels/{name}/improve/{run_id}",
    "POST /channels/{name}",
    "POST /channels/{name}/delete",
    "POST /channels/{name}/improve",
    "POST /channels/{name}/improve/cancel",
    "POST /channels/{name}/rollback",
    "GET /operator",
    "GET /operator/{part}",
    "GET /status",
    "GET /voters",
    "POST /voters/restore",
    "POST /voters/void",
    "POST /voters/{voter}/restore",
    "POST /voters/{voter}/void",
    "POST /votes/forget",
}
GUESTS = {"POST /session/invite"}  # It takes no key. test_invites.py has its checks.
GUARDED = PEOPLE | VOTERS | OWN_BATTLE | DEVELOPERS | OWN_MODEL | ADMINS | CHANNELS


def call(caller, route, **values):
    """With a body that the route takes, so that only the key can be at fault."""
    method, path = route.split()
    bodies = {
        "/battles": {"user_id": "u"},
        "/battles/{battle_id}/vote": {"winner": "a"},
        "/channels/{name}": {"members": {values["submission_id"]: 1}},
        "/characters/read": {"name": "Ada", "first_mes": "Hi"},
        "/feedback": {"reply_id": values.get("reply_id"), "kind": "up"},
        "/invites": {"name": "Friends"},
        "/keys": {"name": "ann", "role": "voter"},
        "/markdown": {"text": "*Hi*"},
        "/models/submit": {"model_repo": "o/new"},
        "/models/check": {"model_repo": "o/new"},
        "/models/preview": {"submission": {"model_repo": "o/new", "formatter": "chatml"}},
        "/models/read": {"text": "o/new"},
        "/models/sweep": {"model_repo": "o/new", "vary": {"top_k": [1]}},
        "/models/compare": {"submission_ids": [values["submission_id"]]},
        "/voters/restore": {"voter": "u"},
        "/voters/void": {"voter": "u"},
        "/votes/forget": {"user_id": "u"},
        "/v1/completions": {"model": values["submission_id"], "prompt": "Hi"},
        "/v1/chat/completions": {
            "model": values["submission_id"],
            "messages": [{"role": "user", "content": "Hi"}],
        },
    }
    asked_by = {"/names/resolve": "name", "/compare": "ids"}.get(path)
    options = {"params": asked_by and {asked_by: values["submission_id"]}, "follow_redirects": True}
    address = path.format(part="keys", **values)
    return caller.request(method, address, json=bodies.get(path), **options)


def test_every_route_is_in_one_of_the_sets_above(site):
    described = site.caller().get("/openapi.json").json()
    routes = {f"{m.upper()} {path}" for path, each in described["paths"].items() for m in each}
    routes |= PAGES
    assert routes == OPEN | GUESTS | GUARDED
    referred = set(re.findall(r"#/components/schemas/([\w-]+)", str(described)))
    assert referred <= described["components"]["schemas"].keys()


@on_both_databases
def test_each_route_admits_its_own_keys_and_no_others(site):
    mine, _ = site.deploy("mine"), site.deploy("other", developer="dev-2")
    site.limit(failed_sign_ins_per_minute=1000, max_active_models=10)
    owner, stranger = site.caller("dev-1"), site.caller("dev-2")
    voter, other_voter = site.caller("app", "voter"), site.caller("app", "voter")
    wrong, revoked = site.caller(), site.caller("dev-1")
    wrong.headers["Authorization"] = owner.headers["Authorization"] + "0"
    site.registry.keys.revoke(revoked.headers["Authorization"].split()[1])
    values = {
        "submission_id": mine,
        "voter": "u",
        "name": "app",
        "key_id": site.registry.keys.create("spare", "voter").key_id,
        "invite_id": site.registry.invites.create("Spare", 1, timedelta(days=1)).invite_id,
        "battle_id": voter.post("/battles", json={"user_id": "u"}).json()["battle_id"],
        "run_id": site.prefect.start_run("deploy", mine, {}),
        "check_id": owner.post("/models/check", json={"model_repo": "o/m"}).json()["check_id"],
    }

    def answers(caller, routes):
        return {route: call(caller, route, **values) for route in sorted(routes)}

    for caller, routes, status in [
        (site.caller(), GUARDED, 401),
        (wrong, GUARDED, 401),
        (revoked, GUARDED, 401),
        (site.caller("dev-1", "voter"), DEVELOPERS | OWN_MODEL | ADMINS | CHANNELS, 403),
        (owner, VOTERS | OWN_BATTLE | ADMINS | CHANNELS, 403),
        (stranger, OWN_MODEL, 404),
        (other_voter, OWN_BATTLE, 404),
    ]:
        found = {route: answer.status_code for route, answer in answers(caller, routes).items()}
        assert found == dict.fromkeys(routes, status)
    assert (len(site.prefect.runs), site.registry.votes.exist()) == (2, False)
    assert sum(site.services[mine].asked.values()) == 1  # The battle.

    of_channels = {route for route in GUARDED if "/channels/" in route} | CHANNELS
    for caller, routes in [
        (site.caller(), OPEN),
        (voter, PEOPLE | VOTERS | OWN_BATTLE),
        # A redeploy comes last, since it takes the model out of service.
        (owner, PEOPLE | DEVELOPERS | OWN_MODEL - {"POST /models/{submission_id}/redeploy"}),
        # tests/channels has an admin's use of channels.
        (site.caller("operator", "admin"), GUARDED - OWN_BATTLE - COMPLETIONS - of_channels),
    ]:
        assert {r: a.text for r, a in answers(caller, routes).items() if not a.is_success} == {}


def test_an_apps_key_chats_with_channels_gives_feedback_and_battles_and_nothing_else(site):
    member, _ = site.deploy("member", developer="shop"), site.deploy("other")
    Client(site.url, site.key("operator", "admin")).set_channel("app", member)
    app = site.caller("shop", "app")
    values = {
        "name": "app",
        "voter": "u",
        "key_id": "abcd",
        "invite_id": "abcd",
        "run_id": uuid.uuid4(),
        "check_id": uuid.uuid4(),
        "battle_id": app.post("/battles", json={"user_id": "u"}).json()["battle_id"],
        "reply_id": app.post("/channels/app/chat").json()["reply_id"],
    }
    paths = app.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, each in paths.items() for method in each}
    routes |= PAGES

    def admitted(model):
        found = {route: call(app, route, submission_id=model, **values) for route in routes - OPEN}
        assert {answer.status_code for answer in found.values()} <= {200, 201, 403}
        values["battle_id"] = found["POST /battles"].json()["battle_id"]
        return {route for route, answer in found.items() if answer.is_success}

    always = CHANNELS | {"POST /battles", "POST /battles/{battle_id}/vote", "GET /v1/models"}
    assert admitted(member) == always
    assert admitted("app") == always | COMPLETIONS | {"GET /v1/models/{submission_id}"}
    assert site.prefect.runs == {}


def test_a_developer_learns_nothing_of_anothers_submissions_or_of_the_installation(site):
    mine, theirs = site.deploy("mine"), site.deploy("secret", developer="dev-2")
    developer, admin = site.caller("dev-1"), site.caller("operator", "admin")
    assert [record["submission_id"] for record in developer.get("/models/").json()] == [mine]
    assert developer.get("/models/?developer=dev-2").json() == []
    assert [each["submission_id"] for each in developer.get("/names/listed").json()] == [mine]
    assert len(admin.get("/models/").json()) == 2
    assert theirs not in developer.get("/models/o-secret_v2").text
    assert theirs in admin.get("/models/o-secret_v2").text
    run_id = site.prefect.start_run("deploy", theirs, {})
    assert "Under way" not in developer.get(f"/models/{mine}/runs/{run_id}").text

    inside = [f"{site.gateway.home.root}/scratch/x", "s3://bucket/key", "10.1.2.3:80", "a.ns.svc"]
    site.registry.journal.log(mine, "INFO", None, f"Read {', '.join(inside)}, and went on.")
    said = developer.get(f"/models/{mine}/logs").json()[-1]["message"]
    assert said == f"Read {', '.join(['[hidden]'] * 4)}, and went on."
    assert inside[0] in admin.get(f"/models/{mine}/logs").text
    endpoint = admin.get(f"/models/{mine}").json()["endpoint"]
    assert endpoint not in developer.get(f"/models/{mine}").text
    assert endpoint not in developer.get(f"/submissions/{mine}").text


def test_keys_and_sessions_are_stored_only_as_hashes(site, tmp_path):
    browser, key = site.caller(), site.key("dev-1")
    browser.post("/session", headers={"Authorization": f"Bearer {key}"})
    (token,) = browser.cookies.values()
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("registry.db*"))
    _, key_id, secret = key.split("_")
    assert key_id.encode() in stored
    assert [each for each in (secret, token) if each.encode() in stored] == []


@pytest.mark.parametrize("ending", ["signing out", "revoking", "expiring"])
def test_a_session_acts_only_from_the_gateways_pages_and_ends(site, ending):
    browser, key, page = site.caller(), site.key("dev-1"), {"Audition-Page": "1"}
    browser.post("/session", headers={"Authorization": f"Bearer {key}"})
    assert browser.get("/models/").is_success

    def submit(headers):
        return browser.post("/models/submit", json={"model_repo": "o/m"}, headers=headers)

    for headers in ({}, page | {"Sec-Fetch-Site": "same-site"}):
        assert refusal(submit(headers)) == (403, "forbidden")
    assert refusal(browser.post("/session", headers=page)) == (403, "forbidden")
    assert submit(page).status_code == 202

    cookie = "=".join(*browser.cookies.items())
    if ending == "signing out":
        browser.post("/session/end", headers=page)
    elif ending == "revoking":
        site.registry.keys.revoke(key)
    else:
        site.limit(session_hours=1e-9)
        answer = browser.post("/session", headers={"Authorization": f"Bearer {key}"})
        cookie = answer.headers["Set-Cookie"].partition(";")[0]
    assert refusal(site.caller().get("/models/", headers={"Cookie": cookie})) == (
        401,
        "key_invalid",
    )


def test_every_change_is_refused_to_a_session_from_another_origin(site):
    model, browser = site.deploy("m"), site.caller()
    browser.post("/session", headers={"Authorization": f"Bearer {site.key('op', 'admin')}"})
    names = ("voter", "name", "key_id", "invite_id", "run_id", "battle_id")
    values = dict.fromkeys(names, str(uuid.uuid4())) | {"submission_id": model}
    changes = sorted(route for route in OPEN | GUARDED if route.startswith("POST"))
    # A form on another site, and a script on another port of this host.
    for headers in ({}, {"Audition-Page": "1", "Sec-Fetch-Site": "same-site"}):
        browser.headers.update(headers)
        found = {route: refusal(call(browser, route, **values)) for route in changes}
        assert found == dict.fromkeys(changes, (403, "forbidden"))
    assert site.prefect.runs == {}


def test_the_pages_have_no_route_of_their_own_that_changes_anything():
    assert {m for each in pages.ROUTERS for route in each.routes for m in route.methods} == {"GET"}


def test_rates_are_limited_for_each_key_and_wrong_keys_lock_nobody_out(site):
    site.limit(requests_per_minute=2, voter_requests_per_minute=3, failed_sign_ins_per_minute=1)
    wrong = site.caller()
    wrong.headers["Authorization"] = f"Bearer {uuid.uuid4()}"
    for caller, statuses in [
        (wrong, [401, 429]),
        (site.caller("dev-1"), [200, 200, 429]),
        (site.caller("dev-1"), [200, 200, 429]),
        (site.caller("app", "voter"), [200, 200, 200, 429]),
    ]:
        answers = [caller.get("/leaderboard") for _ in statuses]
        assert [answer.status_code for answer in answers] == statuses
        assert 1 <= int(answers[-1].headers["Retry-After"]) <= 60


def test_bad_bodies_are_refused_with_their_cause(site):
    path, developer = f"/models/{site.deploy('m')}/chat", site.caller("dev-1")
    site.limit(max_body_bytes=4096)
    assert developer.post(path, content=b"{}".ljust(4096)).is_success
    for content, expected in [
        (b"{}".ljust(4097), (413, "request_too_large")),
        (iter([b"{}", b" " * 4095]), (413, "request_too_large")),
        (b"{", (400, "request_malformed")),
        (b"[]", (400, "request_malformed")),
        (b"[" * 4000, (400, "request_malformed")),
        (b'{"memory": "\xff"}', (400, "request_malformed")),
        (b'{"memroy": ""}', (422, "unknown_field")),
    ]:
        assert refusal(developer.post(path, content=content)) == expected
    assert refusal(developer.get("/models/a%00b")) == (404, "submission_not_found")
    assert refusal(developer.get(path)) == (405, "route_not_found")


def test_a_developer_gets_only_the_verdicts_on_the_operators_own_conversations(site):
    model, shipped = site.deploy("m"), everyday_conversations()[0]
    asked = [
        (shipped.bot_name, shipped.chat_history[-1].message),
        ("Nurse", "A held-back question"),
    ]
    judged = [
        JudgedReply(topic="t", bot_name=name, message=said, reply=said, passed=False, rating=0)
        for name, said in asked
    ]
    turn = site.registry.follow_ups.begin(model, "evaluate", "run")
    for reply in judged:
        site.registry.replies.save(turn, reply.bot_name, Saved(reply))
    site.registry.results.save(turn, "scores", tally(judged, "a judge"), key="t")
    developer, admin = site.caller("dev-1"), site.caller("operator", "admin")
    for path in (f"/models/{model}", f"/models/{model}/replies", f"/submissions/{model}"):
        assert "held-back" in admin.get(path).text
        seen = developer.get(path).text
        assert (shipped.bot_name in seen, "held-back" in seen) == (True, False)
