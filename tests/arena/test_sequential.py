from itertools import combinations

import numpy as np
import pytest
from scipy import integrate, stats

from audition.arena.ratings import POINTS_PER_LOGIT
from audition.arena.sequential import assess, p_values
from benchmarks.arena_simulation import Field, coverage, speed
from tests.arena.votes import tallies


def assessed(model, *records, percentile=50):
    return assess(tallies(*records), [model], percentile)[model]


def test_the_closed_form_is_the_mixture_of_likelihood_ratios():
    def weighted(true):
        ratio = stats.norm.pdf(0.3, true, 0.1) / stats.norm.pdf(0.3, 0, 0.1)
        return ratio * stats.halfnorm.pdf(true, scale=50 / POINTS_PER_LOGIT)

    expected = 1 / integrate.quad(weighted, 0, 2)[0]
    assert p_values(np.array([0.3, -0.3]), np.array(0.1)) == pytest.approx([expected, 1])


def test_repeated_looks_keep_the_error_rate_that_an_interval_loses():
    battles = 50 * np.arange(1, 201)
    losses = np.random.default_rng(0).binomial(50, 0.5, (2000, 200)).cumsum(axis=1)
    shortfalls, errors = np.log(losses / (battles - losses)), 2 / np.sqrt(battles)
    assert (shortfalls > 1.96 * errors).any(axis=1).mean() > 0.15
    assert 0.01 < (p_values(shortfalls, errors) <= 0.05).any(axis=1).mean() < 0.05


@pytest.mark.parametrize("battles", [100, 100_000])
def test_a_model_that_loses_every_battle_is_proven_worse(battles):
    assert assessed("b", ("a", "b", battles)).p_value < 1e-6
    assert assessed("b", ("a", "b", battles), ("a", "c", 50, 50)).p_value < 1e-6
    assert assessed("a", ("a", "b", battles)).p_value == 1


def test_a_bar_that_is_uncertain_proves_nothing():
    def with_others_known_from(battles):
        others = ((name, "a", battles, battles) for name in "cdefg")
        return assessed("b", ("a", "b", 5600, 4400), *others)

    vague, sure = with_others_known_from(2), with_others_known_from(5000)
    assert (vague.rating, vague.bar) == pytest.approx((sure.rating, sure.bar))
    assert vague.p_value > 0.5
    assert sure.p_value < 1e-6


def test_a_bar_that_is_the_luckiest_of_many_equals_is_marked_down():
    equals = [(a, b, 100, 100) for a, b in combinations("abcdef", 2)]
    better = [(a, b, 150, 50) for a in "vwxyz" for b in "abcdef"]
    one = assessed("a", *equals, *better)
    assert one.rating == pytest.approx(one.bar)
    assert one.shortfall < -one.standard_error / 2


def test_the_bar_is_a_percentile_of_the_models_own_group():
    chain = [("a", "b", 600, 400), ("b", "c", 600, 400), ("x", "y", 9, 1)]
    bars = [assessed("c", *chain, percentile=p).bar for p in (0, 25, 50, 100)]
    assert bars == pytest.approx([929.56, 964.78, 1000, 1070.44], abs=0.01)
    assert assessed("c", *chain, percentile=0).p_value == 1


def test_a_small_simulation_retires_the_loser_and_covers_the_truth():
    rngs = [np.random.default_rng(seed) for seed in range(10)]
    assert 300 < speed(Field(0), rngs)["median_battles"] < 1000
    assert 90 < coverage(Field(50, ties=0.3), rngs)["covered"]["percent"] < 99
