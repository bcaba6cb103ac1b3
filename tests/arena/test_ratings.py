import csv
import io
import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audition.arena import counted_votes
from audition.arena.imports import import_file
from audition.arena.leaderboard import leaderboard, ranked
from audition.arena.sequential import assess
from audition.base.errors import PlatformError
from audition.records import Status
from audition.records.arena import Standing, Standings
from benchmarks.arena_ratings import draw_votes, write, zermelo
from tests.arena.votes import tallies, write_votes


def table(*records):
    return ranked(tallies(*records))


def width(row):
    return row.rating_high - row.rating_low


def test_two_models_get_the_textbook_rating_and_interval():
    a, b = table(("a", "b", 75, 25)).values()
    assert a.rating - b.rating == pytest.approx(400 * math.log10(3), abs=0.02)
    assert a.rating + b.rating == pytest.approx(2000)
    standard_error = 400 / math.log(10) * math.sqrt(1 / 75 + 1 / 25) / 2
    assert width(a) == pytest.approx(2 * 1.96 * standard_error, abs=0.02)
    assert (a.num_battles, a.win_ratio, b.win_ratio, b.losses) == (100, 0.75, 0.25, 75)


def test_ratings_of_an_imported_file_match_another_method(registry, tmp_path):
    votes = draw_votes(models=15, votes=600)
    write(tmp_path / "votes.jsonl", votes)
    import_file(registry, tmp_path / "votes.jsonl")
    expected = {f"model-{n}": rating for n, rating in enumerate(zermelo(votes, 15))}
    board = leaderboard(registry)
    assert {row.submission_id: row.rating for row in board} == pytest.approx(expected, abs=0.02)
    assert [row.submission_id for row in board] == sorted(expected, key=expected.get, reverse=True)


def test_a_tie_is_half_a_win_with_less_noise():
    tied, decided = table(("a", "b", 400, 200, 400))["a"], table(("a", "b", 600, 400))["a"]
    assert (tied.rating, tied.win_ratio) == (decided.rating, 0.6)
    assert width(tied) / width(decided) == pytest.approx(math.sqrt(0.6), abs=0.01)


def test_a_few_ties_alone_are_not_certainty():
    row = table(("a", "b", 0, 0, 2))["a"]
    assert row.rating == 1000
    assert width(row) > 300


def test_an_unbeaten_model_leads_by_more_the_longer_its_run():
    boards = [table(("new", "a", wins), ("a", "b", 60, 40)) for wins in (1, 10, 1000)]
    leads = [board["new"].rating - board["a"].rating for board in boards]
    assert leads == pytest.approx([400 * math.log10(2 * n + 1) for n in (1, 10, 1000)], abs=0.02)
    for board in boards:
        assert board["a"].rating - board["b"].rating == pytest.approx(70.44, abs=0.02)
        assert (board["new"].ties, board["new"].win_ratio) == (0, 1)
    assert boards[0]["new"].rating_low < boards[0]["b"].rating


def test_groups_that_no_battle_links_are_rated_apart():
    board = table(("a", "b", 9, 1), ("x", "y", 3, 2), ("y", "z", 3, 2))
    assert [(name, row.group) for name, row in board.items()] == [
        *((name, 1) for name in "xyz"),
        *((name, 2) for name in "ab"),
    ]
    assert board["a"].rating == table(("a", "b", 9, 1))["a"].rating


PAIRS = list(combinations("abcdef", 2))
COUNTS = st.sampled_from([0, 0, 0, 1, 2, 50, 1_000_000])


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(PAIRS), st.tuples(COUNTS, COUNTS, COUNTS)))
def test_any_votes_give_finite_figures(records):
    votes = tallies(*((*pair, *counts) for pair, counts in records.items()))
    for row in ranked(votes).values():
        assert -np.inf < row.rating_low <= row.rating <= row.rating_high < np.inf
    for each in assess(votes, votes.models, 50).values():
        assert np.isfinite(list(each.values())).all()


def test_the_leaderboard_has_the_retired_the_imported_and_the_new(registry, deploy, tmp_path):
    old, new, unrated = deploy("old"), deploy("new"), deploy("unrated")
    import_file(registry, write_votes(tmp_path / "votes.csv", ("outsider", old, 3, 1)))
    for model in (old, unrated):
        registry.submissions.move(model, Status.INACTIVE, actor="me", reason="")
    board = leaderboard(registry)
    assert [(row.submission_id, row.status, row.num_battles) for row in board] == [
        ("outsider", None, 4),
        (old, "inactive", 4),
        (new, "deployed", 0),
    ]
    assert board.rows()[-1] == [new, "deployed", "", "", "0", "", "0", "0", ""]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1"])
def test_a_name_is_never_a_formula(name):
    board = Standings([Standing(submission_id="id", model_name=name, rating=-5)])
    (row,) = csv.DictReader(io.StringIO(board.csv()))
    assert row["model_name"] != name == row["model_name"].replace("'", "")
    assert row["rating"] == "-5.0"


def test_a_name_is_never_markup():
    shown = Standings(ranked(tallies(("<script>", "b", 1))).values())._repr_html_()
    assert "&lt;script&gt;" in shown


def test_more_models_than_a_vote_can_number_are_refused(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(counted_votes, "MAX_RATED", 2)
    with pytest.raises(PlatformError, match="too_many_rated"):
        import_file(registry, write_votes(tmp_path / "votes.csv", ("a", "b", 1), ("b", "c", 1)))
