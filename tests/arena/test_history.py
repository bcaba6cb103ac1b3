"""A model's rating over time, on simulated votes whose truth is known."""

import math

import numpy as np
import pytest
from scipy.special import expit

from audition.arena.history import history, points
from audition.arena.leaderboard import FittedRatings, fit_ratings, ranked
from audition.arena.own_votes import LOST, OWN_VOTE, WON
from audition.arena.tallies import Tallies
from audition.arena.voters import forget, set_voided
from audition.registry import votes as stored_votes
from audition.registry.votes import VotesVersion
from tests.arena.test_voters import battle, imported

POINTS = 400 / math.log(10)


def simulated(rng, own, others):
    """The first model has the strength own[n] at its nth vote. The others also meet each other."""
    size, votes = len(others) + 1, np.zeros(len(own), OWN_VOTE)
    wins = np.zeros((size, size))
    for a in range(1, size):
        for b in range(1, a):
            wins[a, b] = rng.binomial(100, expit(others[a - 1] - others[b - 1]))
            wins[b, a] = 100 - wins[a, b]
    opponent = rng.integers(1, size, len(own))
    won = rng.random(len(own)) < expit(own - others[opponent - 1])
    np.add.at(wins, (np.where(won, 0, opponent), np.where(won, opponent, 0)), 1)
    votes["time"], votes["opponent"] = np.arange(len(own)), opponent
    votes["outcome"] = np.where(won, WON, LOST)
    tallies = Tallies.of_unnamed([f"m{n}" for n in range(size)], wins, np.zeros_like(wins))
    return points(FittedRatings(VotesVersion(0, 0), tallies, ranked(tallies)), "m0", votes)


@pytest.mark.parametrize("others", [[-0.5], [-1, -0.5, 0, 0.4, 0.6]], ids=["pair", "crowd"])
def test_the_intervals_hold_the_true_rating_95_times_in_100(others):
    rng, truth = np.random.default_rng(0), 1000 + 0.5 * POINTS
    runs = [simulated(rng, np.full(300, 0.5), np.array(others)) for _ in range(120)]
    assert [each.num_battles for each in runs[0]] == list(range(10, 301, 10))
    for n in (3, 14, 28):
        held = [run[n].rating_low <= truth <= run[n].rating_high for run in runs]
        assert 0.9 <= np.mean(held) < 0.995, n
    assert np.mean([run[14].rating for run in runs]) == pytest.approx(truth, abs=8)


def test_a_model_that_began_well_falls():
    own = np.repeat([1.0, -1.0], 6000)
    found = simulated(np.random.default_rng(0), own, np.zeros(4))
    assert found[14].rating == pytest.approx(1000 + POINTS, abs=20)
    assert found[-1].rating == pytest.approx(1000, abs=20)


def of(registry, model):
    fit = fit_ratings(registry)
    found = history(registry, fit, model)
    for name in ("num_battles", "rating", "rating_low", "rating_high") if found else ():
        assert found[-1][name] == fit.rows[model][name]
    return found


def test_it_follows_imports_votes_voids_and_forgets(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_votes, "_READ_AT_ONCE", 2)
    assert of(registry, "x") == []
    records = ("x", "y", "model_a", "ann", 6), ("y", "x", "model_a", "bob", 2)
    imported(registry, tmp_path / "old.csv", *records, ("y", "x", "tie", "bob", 2))
    for user, winner in (("cy", "b"), ("di", "a"), ("cy", "b")):
        battle(registry, user, winner)
    for model, opponent, odds in (("x", "y", [7 / 3, 7 / 4, 2]), ("y", "x", [3 / 7, 4 / 7, 1 / 2])):
        *earlier, last = of(registry, model)
        leads = [each.rating - of(registry, opponent)[-1].rating for each in earlier]
        assert leads == pytest.approx([400 * math.log10(each) for each in odds], abs=0.05)
        assert ([each.num_battles for each in earlier], last.num_battles) == ([10, 11, 12], 13)
        assert earlier[0].timestamp == registry.votes.imports()[0].timestamp
    set_voided(registry, "cy", voided=True)
    assert [each.num_battles for each in of(registry, "x")] == [10, 11]
    forget(registry, "bob", None)
    unbeaten, _ = of(registry, "x")
    lead = unbeaten.rating - of(registry, "y")[-1].rating
    assert (unbeaten.num_battles, lead) == (6, pytest.approx(400 * math.log10(13), abs=0.05))


def test_a_voter_is_capped_on_the_model_and_on_its_opponent(registry, tmp_path):
    crowd = [("y", "x", "model_a", f"user{n}", 1) for n in range(10)]
    fan = ("x", "y", "model_a", "fan", 100), ("z", "y", "model_a", "fan", 200)
    imported(registry, tmp_path / "old.csv", *crowd, *fan, ("z", "y", "model_b", "user0", 1))
    battle(registry, "late", "b")
    first, _ = of(registry, "x")
    # The fan's 300 votes on y weigh 30, so their 100 for x weigh as much as the crowd's 10.
    assert first.rating == pytest.approx(of(registry, "y")[-1].rating, abs=0.05)
