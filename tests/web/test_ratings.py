"""Head to head and a rating's history through the gateway, and the cache that they share."""

import asyncio
import threading
from itertools import pairwise

import pytest

from audition.arena import leaderboard
from audition.arena.imports import import_file
from audition.base.errors import TransientError
from audition.web import renewed
from audition.web.renewed import Renewed
from tests.arena.test_voters import battle, imported
from tests.arena.votes import write_votes
from tests.support.gateway import Site, refusal
from tests.support.stack import eventually
from tests.web.databases import on_both_databases

ALIAS = "private-0a1b2c3d"


def ask(caller, *ids):
    return caller.get("/leaderboard/head-to-head", params={"ids": ids})


def pairs(caller, *ids):
    return {(each.pop("model_a"), each.pop("model_b")): each for each in ask(caller, *ids).json()}


@on_both_databases
def test_a_pair_has_its_results_and_what_the_ratings_predict(site, tmp_path):
    new, admin = site.deploy("new"), site.caller("me", "admin")
    # The odds are 3 to 1 from x to y and from y to z, and so 9 to 1 from x to z.
    records = ("x", "y", 5, 1, 2), ("y", "z", 3, 1), ("p", "q", 1, 1)
    import_file(site.registry, write_votes(tmp_path / "votes.csv", *records))
    found = pairs(admin, "x", "y", "z", "p", new, "x")
    assert len(found) == 20
    assert list(found["x", "y"].values()) == pytest.approx([5, 1, 2, 0.75, 0.75], abs=1e-4)
    assert list(found["y", "x"].values()) == pytest.approx([1, 5, 2, 0.25, 0.25], abs=1e-4)
    assert list(found["x", "z"].values()) == pytest.approx([0, 0, 0, None, 0.9], abs=1e-4)
    apart = {"wins": 0, "losses": 0, "ties": 0, "win_ratio": None, "expected": None}
    assert found["x", "p"] == found[new, "x"] == apart
    assert [a for a, _ in pairs(admin)] == list("xxyyzz")
    battle(site.registry, "ann", "b")
    assert pairs(admin, "x", "y")["x", "y"]["losses"] == 2
    admin.post("/voters/void", json={"voter": "ann"}).raise_for_status()
    assert pairs(admin, "x", "y")["x", "y"]["losses"] == 1


def test_it_takes_the_top_8_or_up_to_16_and_caps_a_busy_voter(site, tmp_path):
    names, voter = [f"m{n}" for n in range(17)], site.caller("app", "voter")
    assert ask(voter).json() == []
    ladder = [
        (a, b, winner, f"{a}-{winner}-{n}", 1)
        for a, b in pairwise(names)
        for n, winner in enumerate(("model_a", "model_a", "model_b"))
    ]
    imported(site.registry, tmp_path / "votes.csv", *ladder, ("m0", "m1", "model_a", "fan", 100))
    top = pairs(voter)
    assert list(dict.fromkeys(a for a, _ in top)) == names[:8]
    assert top["m0", "m1"]["wins"] == 2 + 30
    assert (len(pairs(voter, *names[:16])), pairs(voter, "m0")) == (240, {})
    assert refusal(ask(voter, *names)) == (422, "invalid_field")


def test_a_private_model_goes_by_its_alias_and_its_id_is_as_unknown_as_any(site, tmp_path):
    model = site.deploy("skunk", alias=ALIAS)
    import_file(site.registry, write_votes(tmp_path / "votes.csv", (model, "y", 3, 1)))
    for stranger in (site.caller("dev-1", "voter"), site.caller("dev-2")):
        assert pairs(stranger, ALIAS, "y")[ALIAS, "y"]["wins"] == 3
        assert list(pairs(stranger)) == [(ALIAS, "y"), ("y", ALIAS)]
        hidden, unknown = ask(stranger, model, "y"), ask(stranger, "o-skunk_v2", "y")
        assert refusal(hidden) == (404, "submission_not_found")
        assert hidden.text == unknown.text.replace("_v2", "_v1")
    for caller in (site.caller("dev-1"), site.caller("me", "admin")):
        assert pairs(caller, model, "y")[model, "y"]["wins"] == 3
        assert caller.get(f"/models/{model}/ratings").json()[0]["num_battles"] == 4


def test_one_fit_serves_every_route_until_the_votes_change(site, tmp_path, monkeypatch):
    fit, fits = leaderboard.fit_ratings, []
    monkeypatch.setattr(leaderboard, "fit_ratings", lambda *given: fits.append(1) or fit(*given))
    model, owner = site.deploy("m"), site.caller("dev-1")
    import_file(site.registry, write_votes(tmp_path / "votes.csv", (model, "y", 3, 1)))
    for path in ("/leaderboard", "/leaderboard/head-to-head", f"/models/{model}/ratings"):
        assert owner.get(path).json()
    site.deploy("later")
    assert (len(owner.get("/leaderboard").json()), len(fits)) == (3, 1)
    battle(site.registry, "ann")
    assert (len(owner.get("/leaderboard").json()), len(fits)) == (4, 2)


@pytest.mark.parametrize("style_control", [False, True])
def test_a_reader_does_not_wait_for_a_refit(registry, tmp_path, monkeypatch, style_control):
    fit, fitting, done = leaderboard.fit_ratings, threading.Event(), threading.Event()

    def slow_fit(*given):
        fitting.set()
        done.wait(60)
        return fit(*given)

    with Site(registry, tmp_path / "a home", fresh_seconds=0.01) as site:
        reader = site.caller("app", "voter")

        def rows():
            return len(reader.get("/leaderboard", params={"style_control": style_control}).json())

        assert rows() == 0
        monkeypatch.setattr(leaderboard, "fit_ratings", slow_fit)
        battle(registry, "ann")
        try:
            eventually(lambda: rows() == 0 and fitting.is_set())
            assert rows() == 0
        finally:
            done.set()
        eventually(lambda: rows() == 2)


def test_only_who_made_a_change_waits_for_it_and_not_for_long(monkeypatch):
    monkeypatch.setattr(renewed, "_QUICK_SECONDS", 0)

    async def scene():
        answers = asyncio.Queue()

        async def read(_):
            if isinstance(answer := await answers.get(), Exception):
                raise answer
            return answer

        value = Renewed(read, 3600)
        answers.put_nowait(TransientError("registry_unavailable", "It is away.", "Wait."))
        with pytest.raises(TransientError):
            await value.get()
        answers.put_nowait("first")
        assert await value.get() == "first"

        value.outdate("ann")
        anns = asyncio.create_task(value.get("ann"))
        await asyncio.sleep(0.01)
        value.outdate("bob")  # The read that is under way may have missed this.
        bobs = asyncio.create_task(value.get("bob"))
        assert (await value.get("cy"), anns.done()) == ("first", False)
        answers.put_nowait("with ann's"), answers.put_nowait("with bob's")
        assert (await anns, await bobs) == ("with ann's", "with bob's")

        monkeypatch.setattr(renewed, "_PATIENT_SECONDS", 0.01)
        value.outdate("ann")
        assert await value.get("ann") == "with bob's"
        answers.put_nowait(TransientError("registry_unavailable", "It is away.", "Wait."))
        await asyncio.sleep(0.01)
        assert await value.get("ann") == "with bob's"

    asyncio.run(asyncio.wait_for(scene(), 30))


def test_after_a_quiet_spell_the_first_reader_gets_a_new_value(monkeypatch):
    monkeypatch.setattr(renewed, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(renewed, "_TOO_OLD_SECONDS", 0)

    async def read(last):
        await asyncio.sleep(0)
        return (last or 0) + 1

    async def scene():
        value = Renewed(read, 3600)
        return [await value.get(), await value.get()]

    assert asyncio.run(scene()) == [1, 2]
