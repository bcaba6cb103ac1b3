"""Caps, errors that allow for voters, and style control, on votes held in memory."""

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, log_expit

from audition.arena.counted_votes import VoteSet
from audition.arena.imported_votes import VOTE
from audition.arena.influence import Influence
from audition.arena.leaderboard import ranked
from audition.arena.sequential import assess
from audition.arena.style_control import fit_style
from audition.arena.sums import summed
from audition.inputs.reply_style import style_of
from audition.registry.voters import FIRST_PSEUDONYM

MODELS = list("abcdefghij")


def drawn(count, voters, taste=0.0, seed=0):
    """Votes on equal models. `taste` is the deviation of each voter's own liking, in log-odds."""
    rng, votes = np.random.default_rng(seed), np.zeros(count, VOTE)
    a, who = rng.integers(10, size=count), rng.integers(voters, size=count)
    b, liking = (a + rng.integers(1, 10, size=count)) % 10, rng.normal(0, taste, (voters, 10))
    votes["a"], votes["b"], votes["voter"] = a, b, FIRST_PSEUDONYM + 1 + who
    votes["winner"] = rng.random(count) < expit(liking[who, b] - liking[who, a])
    return votes


def against_a(count):
    votes = np.zeros(count, VOTE)
    votes["b"], votes["winner"], votes["voter"] = 1 + np.arange(count) % 9, 1, FIRST_PSEUDONYM
    return votes


def unnamed(votes):
    votes = votes.copy()
    votes["voter"] = 0
    return votes


def influence(*parts):
    return Influence.of(VoteSet(MODELS, np.concatenate(parts)))


def board(*parts):
    return ranked(summed(influence(*parts))[0])


def widths(votes):
    return np.array([row.rating_high - row.rating_low for _, row in sorted(board(votes).items())])


@pytest.mark.parametrize(
    "others", [drawn(18_000, 2000), drawn(18_000, 100), unnamed(drawn(18_000, 1))]
)
def test_a_voter_with_a_tenth_of_the_votes_moves_a_model_little_and_never_retires_it(others):
    before, attack = board(others)["a"], against_a(2000)
    assert before.rating - board(others, unnamed(attack))["a"].rating > 100
    after = board(others, attack)["a"]
    assert 0 < before.rating - after.rating <= 12
    assert after.num_battles - before.num_battles == 2000
    assert assess(summed(influence(others, attack))[0], ["a"], 50)["a"].p_value > 0.5


@pytest.mark.parametrize(("others", "cap"), [(1000, 30), (49_000, 200)])
def test_a_voter_weighs_two_percent_of_a_models_capped_votes_or_thirty(others, cap):
    honest = unnamed(against_a(others // 5))
    assert influence(honest, against_a(900)).weights[-900:].sum() == pytest.approx(cap, rel=1e-4)


@pytest.mark.parametrize("team", [1, 2, 5])
def test_an_equally_busy_team_loses_nothing(team):
    votes = drawn(5000, team)
    assert influence(votes).weights.min() == 1
    assert (widths(votes) < 1.5 * widths(unnamed(votes))).all()


def test_errors_match_the_textbook_sandwich_clustered_by_voter():
    votes = drawn(12_000, 150, taste=0.7)
    strengths = np.array([row.rating for _, row in sorted(board(votes).items())]) / 173.72
    design = np.eye(10)[votes["a"]] - np.eye(10)[votes["b"]]
    chances = expit(design @ strengths)
    scores = design * (1 - votes["winner"] - chances)[:, None]
    of_voters = np.array([scores[votes["voter"] == v].sum(axis=0) for v in set(votes["voter"])])
    bread = np.linalg.pinv(design.T * (chances * (1 - chances)) @ design)
    expected = 2 * 1.96 * 173.72 * np.sqrt((bread @ of_voters.T @ of_voters @ bread).diagonal())
    assert widths(votes) == pytest.approx(expected, rel=0.08)
    assert (expected > 1.3 * widths(unnamed(votes))).all()


def liking_length(noise):
    rng, votes = np.random.default_rng(1), drawn(8000, 4000)
    sides = np.column_stack([votes["a"], votes["b"]])
    tokens = (100 * np.where(sides == 0, 2, 1) * rng.lognormal(0, noise, sides.shape)).round()
    votes["style"][:, :, 0], votes["style"][:, :, 2] = tokens, rng.poisson(1, sides.shape)
    longer = (tokens[:, 1] - tokens[:, 0]) / tokens.sum(axis=1)
    votes["winner"] = rng.random(len(votes)) < expit(1.5 * longer)
    return votes


@pytest.mark.parametrize("noise", [0.4, 0.1])
def test_style_control_takes_away_what_length_gave(noise):
    votes = influence(liking_length(noise))
    tallies, _ = summed(votes)

    def lead(*fitter):
        ratings = {model: row.rating for model, row in ranked(tallies, *fitter).items()}
        return ratings.pop("a") - np.mean(list(ratings.values()))

    assert lead() > 60
    assert abs(lead(fit_style(votes).of)) < 15


def test_the_style_fit_is_the_minimum_that_scipy_finds():
    votes = liking_length(0.4)[:1000]
    a, b = votes["style"][:, :, [0, 2]].astype(float).transpose(1, 0, 2)
    features = (a - b) / np.maximum(a + b, 1)
    models = np.eye(10)[votes["a"]] - np.eye(10)[votes["b"]]
    design = np.hstack([models, features / np.sqrt((features**2).mean(axis=0))])
    signs = 1 - 2.0 * votes["winner"]
    best = optimize.minimize(lambda x: x @ x / 2 - log_expit(signs * (design @ x)).sum(), [0] * 12)
    assert fit_style(influence(votes)).fit.strengths == pytest.approx(best.x, abs=1e-4)
    assert fit_style(influence(drawn(100, 5))) is None


def test_markdown_is_counted_outside_code():
    reply = "# Title\n**one** and __two__\n- a\n2. b\n#tag\n```\n# comment\n- x\n```\n"
    assert style_of(reply) == (16, 1, 2, 2)
