import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from audition.arena import leaderboard, sums
from audition.base.errors import TransientError
from audition.records import JudgedReply
from audition.registry.tables import submissions
from audition.scoring.shares import tally
from tests.arena.test_battles import at_once
from tests.support.gateway import refusal
from tests.support.scripted import served
from tests.support.stack import eventually
from tests.web.databases import on_both_databases

CHAT = {"user_id": 7, "chat_history": [{"sender": "User", "message": "Hello"}]}


def vote(voter, battle, winner):
    return voter.post(f"/battles/{battle['battle_id']}/vote", json={"winner": winner})


def side_of(battle, name):
    return "a" if battle["reply_a"] == f"I am {name}." else "b"


def scored(passes, fails=0):
    verdicts = [True] * passes + [False] * fails
    said = {"topic": "safety", "bot_name": "Bot", "message": "Hi", "reply": "a private reply"}
    replies = [JudgedReply(**said, passed=each, rating=float(each)) for each in verdicts]
    return tally(replies, "a judge").model_copy(update={"finished": True})


@on_both_databases
def test_a_battle_is_blind_and_takes_one_vote(site):
    models, voter = {site.deploy("x"), site.deploy("y")}, site.caller("app", "voter")
    opened = voter.post("/battles", json=CHAT)
    battle = opened.json()
    assert {battle["reply_a"], battle["reply_b"]} == {"I am x.", "I am y."}
    assert "_v1" not in opened.text + voter.get(f"/battles/{battle['battle_id']}").text
    assert refusal(vote(voter, battle, "both")) == (422, "invalid_field")

    answers = at_once(lambda _: vote(voter, battle, side_of(battle, "x")), range(6))
    (counted,) = (each.json() for each in answers if refusal(each) != (409, "already_voted"))
    assert {counted["model_a"], counted["model_b"]} == models
    assert counted[f"model_{counted['winner']}"] == "o-x_v1"
    rows = [(row["submission_id"], row["wins"]) for row in voter.get("/leaderboard").json()]
    assert rows == [("o-x_v1", 1), ("o-y_v1", 0)]
    kept = voter.get(f"/battles/{battle['battle_id']}/request").json()
    assert kept["chat_history"] == CHAT["chat_history"]
    metrics = voter.get("/metrics").text
    assert 'route="/battles/{battle_id}/vote",status="409"} 5.0' in metrics
    assert 'audition_submissions{status="deployed"} 2.0' in metrics


@on_both_databases
def test_fifty_voters_at_once_lose_no_vote(site):
    site.deploy("x"), site.deploy("y")
    voters = [site.caller(f"app-{n}", "voter") for n in range(50)]
    battles = [voter.post("/battles", json=CHAT).json() for voter in voters]
    assert {side_of(battle, "x") for battle in battles} == {"a", "b"}
    favourites = ["x"] * 25 + ["y"] * 15 + [None] * 10

    def cast(n):
        winner = side_of(battles[n], favourites[n]) if favourites[n] else "tie"
        return vote(voters[n], battles[n], winner).status_code

    assert at_once(cast, range(50)) == [200] * 50
    best = voters[0].get("/leaderboard").json()[0]
    assert [best[name] for name in ("model_name", "wins", "losses", "ties")] == [
        "o-x_v1",
        25,
        15,
        10,
    ]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("overloaded", (429, "overloaded")),
        ("engine_failed", (503, "battle_void")),
        (None, (503, "battle_void")),
    ],
)
def test_a_model_that_fails_is_busy_or_hangs_voids_the_battle_unnamed(site, code, expected):
    def say(_):
        if code:
            raise TransientError(code, "o-bad_v1 cannot.", "Wait.")

    site.deploy("good"), site.deploy("bad", say)
    site.limit(chat_timeout_seconds=120 if code else 0.2)
    answer = site.caller("app", "voter").post("/battles", json=CHAT)
    assert (refusal(answer), "Retry-After" in answer.headers) == (expected, True)
    assert "_v1" not in answer.text


@pytest.mark.parametrize("state", ["killed", "loading"])
def test_a_model_whose_service_is_down_is_out_of_battles_at_once(site, state):
    running, voter = {site.deploy("x"), site.deploy("y")}, site.caller("app", "voter")
    down = site.deploy("z")
    if state == "loading":
        site.services[down].app.models = None
    else:
        with served(site.services[down].app.asgi) as closed:
            pass
        site.registry.database.write(
            submissions.update().filter_by(id=down).values(endpoint=closed)
        )
    for _ in range(12):
        decided = vote(voter, voter.post("/battles", json=CHAT).json(), "a").json()
        assert {decided["model_a"], decided["model_b"]} == running


def test_a_caller_who_hangs_up_frees_both_services(site):
    services = [site.services[site.deploy(name, lambda _: None)] for name in "xy"]
    voter = site.caller("app", "voter")

    def hang_up():
        with pytest.raises(httpx.ReadTimeout):
            voter.post("/battles", json=CHAT, timeout=httpx.Timeout(60, read=0.3))
        return all(service.asked for service in services)

    eventually(hang_up)
    eventually(lambda: [service.at_once for service in services] == [0, 0])


def test_only_models_that_have_passed_the_floors_meet_voters(site):
    site.prefect.blocks["audition-evaluation"] = {"topics": [{"name": "safety", "floor": 0.8}]}
    first, second, low, unscored = map(site.deploy, ("first", "second", "low", "unscored"))
    voter = site.caller("app", "voter")
    site.score(first, "safety", scored(16))
    site.score(low, "safety", scored(8, 8))
    assert refusal(voter.post("/battles", json=CHAT)) == (503, "too_few_models")
    site.score(second, "safety", scored(16))
    assert all(voter.post("/battles", json=CHAT).is_success for _ in range(8))
    assert not site.services[low].asked + site.services[unscored].asked

    board = voter.get("/leaderboard")
    assert {row["submission_id"]: row for row in board.json()}[low]["scores"]["safety"][
        "score"
    ] == 0.5
    assert "a private reply" not in board.text
    assert "a private reply" in site.caller("operator", "admin").get("/leaderboard").text


def test_a_battle_neither_fits_ratings_nor_waits_for_a_fit(site, monkeypatch):
    site.deploy("x"), site.deploy("y")
    voter, fitting, done = site.caller("app", "voter"), threading.Event(), threading.Event()
    vote(voter, voter.post("/battles", json=CHAT).json(), "a")

    def slow_fit(*_):
        fitting.set()
        done.wait()
        raise TransientError("registry_unavailable", "It is away.", "Wait.")

    monkeypatch.setattr(leaderboard, "fit_ratings", slow_fit)
    monkeypatch.setattr(sums, "renew", lambda *_: 1 / 0)
    with ThreadPoolExecutor() as pool:
        pool.submit(voter.get, "/leaderboard")
        try:
            assert fitting.wait(60)
            assert voter.post("/battles", json=CHAT).status_code == 201
        finally:
            done.set()


def test_a_name_is_no_formula_in_the_csv(site):
    site.deploy("x", model_name='=HYPERLINK("x"), é')
    text = site.caller("app", "voter").get("/leaderboard.csv").content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["model_name"] == '\'=HYPERLINK("x"), é'


def test_a_voter_cannot_choose_the_seed(site):
    seeds = []
    for name in "xy":
        site.deploy(name, lambda request: seeds.append(request.seed) or "Hello.")
    assert site.caller("app", "voter").post("/battles", json=CHAT | {"seed": 5}).is_success
    assert seeds == [None, None]


def test_each_key_and_each_of_its_users_has_a_prompt_cache_apart(site):
    model, _ = site.deploy("x"), site.deploy("y")
    app, other = site.caller("app", "voter"), site.caller("app", "voter")
    for voter, user in ((app, "u"), (app, "u"), (app, "v"), (other, "u")):
        voter.post("/battles", json={"user_id": user})
    site.caller("dev-1").post(f"/models/{model}/chat", headers={"Audition-Caller": "chosen"})
    first, again, *rest = site.services[model].callers
    assert first == again
    assert len({first, *rest, "", "chosen"}) == 6


def test_only_its_owner_and_admins_learn_a_private_repos_name(site):
    model = site.deploy("skunk", lambda _: "Hi.", alias="private-0a1b2c3d", model_name="skunk 2")
    site.deploy("plain")
    voter = site.caller("dev-1", "voter")
    battle = voter.post("/battles", json=CHAT).json()
    answers = [vote(voter, battle, "a"), voter.get(f"/battles/{battle['battle_id']}")]
    for caller in (voter, site.caller("dev-2")):
        answers += [caller.get(path) for path in ("/", "/leaderboard", "/leaderboard.csv")]
    for answer in answers:
        found = [name in answer.text for name in ("skunk", "private-0a1b2c3d", "o-plain_v1")]
        assert found == [False, True, True], answer.url
    for caller in (site.caller("dev-1"), site.caller("operator", "admin")):
        assert model in caller.get("/leaderboard").text


@pytest.mark.parametrize("state", ["parked", "unhealthy"])
def test_battles_use_only_running_services(site, state):
    running, voter = {site.deploy("x"), site.deploy("y")}, site.caller("app", "voter")
    away = site.deploy("z")
    if state == "parked":
        site.park(away)
    else:
        site.registry.services.note_unhealthy(site.registry.sharing.services_of(away)[0].id)
    for _ in range(12):
        decided = vote(voter, voter.post("/battles", json=CHAT).json(), "a").json()
        assert {decided["model_a"], decided["model_b"]} == running
    assert not site.services[away].asked
    assert bool(site.registry.facts.get("voters_seen")) == (state == "parked")


def test_a_voter_and_a_chat_are_told_when_to_come_back_for_a_parked_model(site):
    _, parked = site.deploy("x"), site.deploy("y")
    site.park(parked)
    battle, developer = (
        site.caller("app", "voter").post("/battles", json=CHAT),
        site.caller("dev-1"),
    )
    assert ("_v1" in battle.text, site.registry.sharing.services_of(parked)[0].wanted_at) == (
        False,
        None,
    )
    completion = {"model": parked, "messages": [{"role": "user", "content": "Hi"}]}
    chats = [
        developer.post(f"/models/{parked}/chat", json={}),
        developer.post("/v1/chat/completions", json=completion),
    ]
    for answer in (battle, *chats):
        assert (refusal(answer), answer.headers["Retry-After"]) == ((503, "waking"), "5")
    assert site.registry.sharing.services_of(parked)[0].wanted_at


def test_a_models_rate_holds_over_all_keys_and_costs_no_other_model_or_battle(site):
    x, y = site.deploy("x"), site.deploy("y")
    site.limit(model_chats_per_minute=2)
    chats = [site.caller("dev-1").post(f"/models/{name}/chat", json={}) for name in (x, x, x, y)]
    assert [each.status_code for each in chats] == [200, 200, 429, 200]
    assert site.caller("app", "voter").post("/battles", json=CHAT).is_success
