"""Ratings from sparse factors, against the textbook's dense matrices."""

import math

import numpy as np
import pytest
from scipy.special import expit

from audition.arena import elimination
from audition.arena.counted_votes import VoteSet
from audition.arena.elimination import Pattern
from audition.arena.imported_votes import VOTE
from audition.arena.influence import Influence
from audition.arena.ratings import bounded, rate
from audition.arena.style_control import fit_style

SIZE = 150
# A thousandth of an Elo point.
TOLERANCE = 0.001 * math.log(10) / 400


@pytest.fixture(autouse=True)
def small_fronts(monkeypatch):
    monkeypatch.setattr(elimination, "_ONE_FRONT", 0)
    monkeypatch.setattr(elimination, "_PIVOTS", 4)


def pairs(shape, size, rng):
    """Draw who meets whom. The numbers are shuffled, so they say nothing of the order."""
    a = np.arange(size - 1).repeat(12)
    b = {
        "chain": a + 1,
        "generations": np.minimum(a + rng.integers(1, 6, len(a)), size - 1),
        "champion": np.where(rng.random(len(a)) < 0.3, size - 1, a + 1),
        "star": np.full(len(a), size - 1),
        "anyone": (a + rng.integers(1, size, len(a))) % size,
    }[shape]
    return rng.permutation(size)[[a, b]]


def influence(shape):
    rng = np.random.default_rng(0)
    a, b = pairs(shape, SIZE, rng)
    votes, strengths = np.zeros(len(a), VOTE), rng.normal(0, 1, SIZE)
    won = rng.random(len(a)) < expit(strengths[a] - strengths[b])
    votes["a"], votes["b"] = a, b
    votes["winner"] = np.where(rng.random(len(a)) < 0.05, 2, ~won)
    votes["style"] = rng.integers(1, 9, (len(a), 2, 4))
    return Influence.of(VoteSet([f"m{n}" for n in range(SIZE)], votes))


def laplacian(weights):
    return np.diag(weights.sum(axis=1)) - weights


def dense_fit(group):
    wins, losses, ties = np.stack([group.against(n) for n in range(SIZE)], axis=1)
    battles, strengths = wins + losses + ties, np.zeros(SIZE)
    for _ in range(20):
        chances = expit(strengths[:, None] - strengths)
        inverse = np.linalg.inv(laplacian(battles * chances * chances.T) + 1) - SIZE**-2.0
        strengths = strengths + inverse @ (wins + ties / 2 - battles * chances).sum(axis=1)
    noise = laplacian((wins + losses) * chances * chances.T)
    noise += np.diag(np.minimum(ties.sum(axis=1), 4) / 4)
    return strengths, inverse @ noise @ inverse


def assert_has(fit, covariance):
    assert fit.variances == pytest.approx(covariance.diagonal(), rel=1e-3)
    whole = fit.covariance_times(np.eye(len(covariance)))
    assert np.abs(whole - covariance).max() < 1e-3 * covariance.diagonal().min()
    assert fit.variances == pytest.approx(whole.diagonal(), rel=1e-8)


@pytest.mark.parametrize("shape", ["chain", "generations", "champion", "star", "anyone"])
def test_ratings_and_covariances_are_those_of_dense_matrices(shape):
    votes = influence(shape)
    (group,) = votes.tallies(votes.weights).groups
    strengths, covariance = dense_fit(bounded(group))
    assert len(group.pattern.fronts) > 5
    noise = np.random.default_rng(0).normal(size=SIZE)
    for start in (None, strengths + 5 + noise / 2, 1000 * noise):
        fit = rate(group, start)
        assert fit.strengths == pytest.approx(strengths, abs=TOLERANCE)
        assert_has(fit, covariance)

    shares, ratios = group.effective_battles / group.effective_battles.sum(), 1 + noise**2
    change = np.sqrt(ratios)[:, None] * (np.eye(SIZE) - shares)
    assert_has(
        fit.centred(group.effective_battles).inflated(ratios), change @ covariance @ change.T
    )


def test_style_control_has_the_covariance_of_dense_matrices():
    votes = influence("generations")
    style, (a, b) = fit_style(votes), votes.votes.votes["style"].astype(float).transpose(1, 0, 2)
    features = (a - b) / (a + b)
    models = np.subtract(*np.eye(SIZE)[votes.votes.sides])
    design = np.hstack([models, features / np.sqrt((features**2).mean(axis=0))])
    chances = expit(design @ style.fit.strengths)
    errors, ridge = votes.votes.scores - chances, np.eye(SIZE + 4)
    assert design.T @ errors == pytest.approx(style.fit.strengths, abs=TOLERANCE)
    inverse = np.linalg.inv((design.T * chances * (1 - chances)) @ design + ridge)
    covariance = inverse @ ((design.T * errors**2) @ design + ridge) @ inverse
    centre = np.eye(SIZE) - 1 / SIZE
    (group,) = votes.tallies(votes.weights).groups
    assert_has(style.of(group), centre @ covariance[:SIZE, :SIZE] @ centre)


@pytest.mark.parametrize("shape", ["generations", "champion", "star"])
def test_the_fronts_stay_narrow_however_long_the_arena_has_run(shape):
    sides = np.unique(np.sort(pairs(shape, 2000, np.random.default_rng(0)), axis=0), axis=1)
    assert max(len(each.pivots) + len(each.rest) for each in Pattern(2000, sides).fronts) < 30
