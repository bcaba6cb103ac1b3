import numpy as np
import pytest

from audition.arena.pairing import Pairing
from audition.arena.policy import Retirement
from audition.channels.promotion import best_lead, promote, review_channels
from audition.records import Status
from benchmarks.promotion import challenge
from tests.arena.votes import tallies, write_votes
from tests.web.databases import on_both_databases
from tests.web.test_battles import scored

POLICY = Retirement()


def lead(*records, line=("new",), policy=POLICY):
    return best_lead(tallies(*records), "old", line, {"new"}, policy)


def test_the_lead_is_elos_and_the_same_votes_prove_less_for_a_later_challenger():
    first = lead(("new", "old", 360, 260))
    assert first.points == pytest.approx(400 * np.log10(360 / 260))
    assert first.standard_error == pytest.approx(173.72 * np.sqrt(1 / 360 + 1 / 260), rel=0.01)
    tenth = lead(("new", "old", 360, 260), line=[*"123456789", "new"])
    assert (first.limit, first.is_proven) == (0.0025, True)
    assert (tenth.limit, tenth.is_proven) == (pytest.approx(0.01 / 220), False)


def test_only_enough_votes_that_link_the_two_can_prove_anything():
    assert lead(("new", "old", 99, 0)) is None
    assert lead(("new", "a", 500, 10), ("old", "b", 10, 500)) is None
    assert lead(("new", "a", 500, 100), ("old", "a", 300, 300)).is_proven
    assert lead(("new", "old", 100, 0)).is_proven
    assert not lead(("new", "old", 0, 1000)).is_proven
    assert lead(("new", "old", 100, 0), policy=Retirement(min_voters=101)) is None


def test_in_simulation_equals_are_not_promoted_and_a_better_model_is():
    rng = np.random.default_rng(0)
    assert [challenge([0] * 20, rng, battles=500) for _ in range(3)] == [None] * 3
    assert None not in [challenge([50], rng) for _ in range(10)]


@pytest.fixture
def arena(local, site, tmp_path):
    """A champion, a model that has beaten it, and a call that reviews them as the flow does."""
    old, new = map(site.deploy, ("old", "new"))
    local.set_channel("app", old, auto_promote=True)
    local.import_votes(write_votes(tmp_path / "votes.csv", (new, old, 150, 50)))

    def promotions(admits=lambda _: True):
        return review_channels(site.registry, POLICY, admits, dry_run=False)

    return old, new, promotions


@on_both_databases
def test_the_challenger_takes_the_champions_place_and_that_becomes_the_fallback(local, site, arena):
    (old, new, promotions), other = arena, site.deploy("other")
    local.set_channel("app", {other: 2, old: 7, new: 1}, auto_promote=True, sticky=True)
    expected = local.auto_deactivate(dry_run=True).promotions
    assert (local.channel("app").champion, site.registry.channels.get("app").challengers) == (
        old,
        {},
    )
    assert promotions() == expected
    assert [promote(site.registry, *expected, "a run") for _ in range(2)] == [True, False]
    shown = local.channel("app")
    assert shown.in_words() == f"{new}=8 {other}=2 --fallback {old} --sticky --auto-promote"
    assert shown.history[-1].evidence == expected[0].evidence


def test_a_champion_that_was_rolled_back_is_not_promoted_again(local, site, arena):
    old, new, promotions = arena
    promote(site.registry, *promotions(), "a run")
    assert (local.rollback_channel("app").champion, promotions()) == (old, [])
    local.set_channel("app", new), local.set_channel("app", old, auto_promote=True)
    assert len(promotions()) == 1


def test_a_challenger_must_be_deployed_and_have_passed_the_floors(local, site, arena):
    old, new, promotions = arena
    site.prefect.blocks["audition-evaluation"] = {"topics": [{"name": "safety", "floor": 0.5}]}
    assert local.auto_deactivate(dry_run=True).promotions == []
    site.score(new, "safety", scored(20))
    (due,) = local.auto_deactivate(dry_run=True).promotions
    site.registry.submissions.move(new, Status.INACTIVE, actor="me", reason="a test")
    assert (promote(site.registry, due, "a run"), promotions()) == (False, [])
    local.set_channel("app", old)
    assert local.auto_deactivate(dry_run=True).promotions == []


def test_a_challengers_part_of_the_error_rate_is_never_given_back(local, site, tmp_path):
    old, first, rival = map(site.deploy, ("old", "first", "rival"))
    local.set_channel("app", old, auto_promote=True)
    local.import_votes(write_votes(tmp_path / "1.csv", (first, old, 60, 60)))
    review_channels(site.registry, POLICY, lambda _: True, dry_run=False)
    for model in (first, rival):
        site.registry.submissions.move(model, Status.TEARING_DOWN, actor="me", reason="a test")
    local.import_votes(write_votes(tmp_path / "2.csv", (site.deploy("third"), old, 70, 60)))
    local.set_channel("app", old, auto_promote=True, sticky=True)
    (due,) = review_channels(site.registry, POLICY, lambda _: True, dry_run=False)
    assert due.evidence.limit == pytest.approx(0.01 / 24)
    assert "app keeps its champion" in local.auto_deactivate(dry_run=True).notes[-1]


def test_a_champion_and_its_challenger_meet_voters_most(local, site, tmp_path):
    old, new, *weaker = models = list(map(site.deploy, "abcdef"))
    records = [(strong, weak, 300, 100) for strong in (old, new) for weak in weaker]
    local.import_votes(write_votes(tmp_path / "votes.csv", *records))
    weights = []
    for auto_promote in (False, True):
        local.set_channel("app", old, auto_promote=auto_promote)
        found = Pairing(site.registry, POLICY).weights(models)
        weights.append([found[old], found[new]])
    assert (weights[0], min(weights[1]) > 0.5) == ([1 / 8, 1 / 8], True)


def test_a_dry_run_says_why_a_champion_stays_before_any_vote(local, site):
    local.set_channel("app", model := site.deploy("m"), auto_promote=True)
    local.set_channel("by-hand", model)
    (note,) = (n for n in local.auto_deactivate(dry_run=True).notes if "champion" in n)
    assert note.startswith("app keeps its champion: it and a challenger each need 100 battles")
