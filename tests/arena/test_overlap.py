"""Files that share votes. The expected board is counted from plain lists of rows."""

import csv
import json
import random
from collections import Counter

import pytest

from audition.arena.imports import import_file, imported_files, unimport
from audition.arena.leaderboard import leaderboard
from audition.base.errors import RefusedError
from audition.prompting.chat import ChatRequest

WINNERS = ["model_a", "model_b", "tie"]


def drawn(count, seed=0, models="abcde"):
    chance = random.Random(seed)
    pairs = [chance.sample(models, 2) for _ in range(count)]
    return [{"model_a": a, "model_b": b, "winner": chance.choice(WINNERS)} for a, b in pairs]


def numbered(rows, field="id"):
    return [{field: number} | row for number, row in enumerate(rows, 1)]


def vote(vote_id, a, b, winner):
    return {"id": vote_id, "model_a": a, "model_b": b, "winner": winner}


def records(rows):
    counts = Counter()
    for row in rows:
        for side in ("model_a", "model_b"):
            result = {side: "wins", "tie": "ties"}.get(row["winner"], "losses")
            counts[row[side], result] += 1
    return counts


def board(registry):
    standings, results = leaderboard(registry), ("wins", "losses", "ties")
    return +Counter({(each.model_name, r): each[r] for each in standings for r in results})


@pytest.fixture
def add(registry, tmp_path):
    def add(rows, name="votes.csv"):
        with (path := tmp_path / name).open("w", newline="") as file:
            if name.endswith(".jsonl"):
                file.writelines(json.dumps(row) + "\n" for row in rows)
            else:
                writer = csv.DictWriter(file, list(rows[0]))
                writer.writeheader()
                writer.writerows(rows)
        return import_file(registry, path)

    return add


LOG = drawn(300)
LOGS = {
    "id": numbered(LOG),
    "battle_id": numbered(LOG, "battle_id"),
    "lmarena": [
        {"question_id": n % 3, "judge": f"user_{n % 2}", "tstamp": 1.7e9 + n / 4} | row
        for n, row in enumerate(LOG)
    ],
    "question_id": [{"question_id": n % 3} | row for n, row in enumerate(LOG)],
    "bare": LOG,
}
SPANS = {
    "sliding": (slice(200), slice(100, 300)),
    "backwards": (slice(100, 300), slice(200)),
    "grown": (slice(5), slice(300)),
    "inside": (slice(300), slice(100, 200)),
}


@pytest.mark.parametrize("spans", SPANS)
@pytest.mark.parametrize("kind", LOGS)
def test_overlapping_files_give_their_union_and_either_can_be_taken_back(
    registry, add, kind, spans
):
    first, second = (LOGS[kind][span] for span in SPANS[spans])
    add(first)
    before = leaderboard(registry)
    report = add(second, "votes.jsonl")
    assert (report.imported, report.unverified) == (300 - len(first), 0)
    assert board(registry) == records(LOG)
    assert unimport(registry, 2).votes == 300 - len(first)
    assert leaderboard(registry) == before

    assert add(second).id == 3
    assert unimport(registry, 1).votes == 300 - len(second)
    assert board(registry) == records(second)
    assert [(each.id, each.votes) for each in imported_files(registry)] == [(3, len(second))]
    assert add(first).imported == 300 - len(second)


def test_after_any_imports_and_unimports_the_board_is_the_union_of_the_files(registry, add):
    chance, log, files = random.Random(0), numbered(drawn(40, models="abcdefghijkl")), {}
    for _ in range(60):
        if files and chance.random() < 0.45:
            unimport(registry, gone := chance.choice(list(files)))
            del files[gone]
        else:
            rows = chance.choices(log, k=chance.randint(1, 30))
            files[add(rows).id] = rows
        union = {row["id"]: row for rows in files.values() for row in rows}
        assert board(registry) == records(union.values())
        assert sum(each.votes for each in imported_files(registry)) == len(union)
        assert registry.votes.exist() == bool(files)


def test_the_same_file_twice_is_one_import(registry, add):
    for rows in (LOGS["id"], drawn(300, seed=1)):
        first, again = add(rows), add(rows[::-1], "copy.jsonl")
        assert (again.id, again.summary()) == (first.id, "300 votes were imported before.")
    assert len(imported_files(registry)) == 2


def test_a_vote_on_two_lines_counts_once_whichever_side_its_models_are_on(add):
    report = add([vote(1, "a", "b", "model_a"), vote("1.0", "b", "a", "model_b")])
    assert (report.imported, report.repeated) == (1, 1)


def test_rows_whose_id_is_missing_are_separate_votes(add):
    rows = [vote(gap, "a", "b", "tie") for gap in (None, "", "NA", float("nan"), 7)] * 2
    assert add(rows, "votes.jsonl").imported == 9
    assert add(rows).imported == 0


def test_an_id_is_found_however_its_field_is_spelt(add):
    add(LOGS["id"][:3])
    assert add(numbered(LOG, "Vote ID")[2:5], "votes.jsonl").imported == 2


def test_a_spreadsheet_s_numbers_name_the_same_votes(add):
    row = {"question_id": 1, "judge": "ann", **LOG[0]}
    times = [1682351800.25, "1,682,351,800.250", "1.682.351.800,25", 1682351800.5]
    assert add([row | {"tstamp": time} for time in times]).imported == 2
    assert add([vote(n, "x", "y", "tie") for n in (1234, "1,234", "1 234", 1235)]).imported == 2


def test_a_vote_with_two_winners_is_refused(registry, add):
    rows = [vote(1, "a", "b", "model_a"), vote(2, "a", "b", "tie")]
    changed = vote(2, "a", "b", "model_b")
    with pytest.raises(RefusedError, match=r"file_ambiguous.*Line 4 .* as line 3,"):
        add([*rows, changed])
    add(rows, "first.csv")
    with pytest.raises(RefusedError, match=r"Line 2 .* import 1 \(first.csv\).*unimport 1"):
        add([changed])
    assert board(registry) == records(rows)


def test_unrelated_files_that_number_their_rows_alike_both_count(registry, add):
    ours, theirs = numbered(LOG), numbered(drawn(400, seed=1))
    assert any(a == b for a, b in zip(ours, theirs, strict=False))
    reports = [add(rows) for rows in (ours, theirs[:300], theirs[250:])]
    assert [report.imported for report in reports] == [300, 300, 100]
    assert board(registry) == records(ours + theirs)


def test_an_id_that_now_names_another_model_is_pointed_out(add):
    add(rows := LOGS["id"][:9])
    report = add([*rows[:8], rows[8] | {"model_a": "renamed"}])
    assert (report.imported, report.unverified) == (1, 1)


def test_votes_on_one_question_all_count(add):
    row = {"question_id": "q", "model_a": "a", "model_b": "b", "winner": "tie"}
    assert add([row, row]).imported == 2
    assert add([row | {"question_id": "r"}] * 2).imported == 2


def test_a_vote_that_was_cast_here_is_not_imported(registry, add):
    sides = {"model_a": "a", "model_b": "b", "reply_a": "", "reply_b": ""}
    battle = registry.battles.open(key_id="k", user_id="u", request=ChatRequest(), **sides)
    registry.battles.vote(battle.battle_id, "b", key_id="k")
    cast = vote(1, "a", "b", "model_b") | {"battle_id": battle.battle_id}
    other = vote(2, "a", "b", "tie") | {"battle_id": "0" * 32}
    assert add([cast]).summary() == "1 vote was cast here."
    assert add([cast, other]).imported == 1
    assert board(registry) == records([cast, other])
    with pytest.raises(RefusedError, match=r"Line 2 .* cast here"):
        add([cast | {"winner": "tie"}])
    unimport(registry, 1)
    assert board(registry) == records([cast])


def test_bare_rows_that_may_be_earlier_votes_count_and_are_pointed_out(add):
    add(LOG)
    assert add(drawn(50, seed=1, models="xyz")).unverified == 0
    report = add(drawn(50, seed=2))
    assert (report.imported, report.unverified) == (50, 50)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (LOG, LOG[:150] + LOG[151:]),
        (LOG, LOG[:3] + LOG[4:]),
        (LOG, numbered(LOG)),
        (numbered(LOG[:200]), numbered(LOG[100:])),
    ],
    ids=["edited", "edited at its start", "given ids", "renumbered"],
)
def test_an_overlap_whose_extent_is_unknown_is_refused(registry, add, first, second):
    add(first)
    with pytest.raises(RefusedError, match=r"file_ambiguous.*long run.*unimport 1"):
        add(second)
    assert board(registry) == records(first)


def overtake(monkeypatch, registry, method, other):
    """Run `other` just before the next call of the method that writes."""
    write = getattr(registry.votes, method)

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        other()
        return write(*arguments, **options)

    monkeypatch.setattr(registry.votes, method, overtaken)


def test_changes_that_overtake_each_other_lose_and_double_nothing(registry, add, monkeypatch):
    log = LOGS["id"]
    overtake(monkeypatch, registry, "add_import", lambda: add(log[:100], "other.csv"))
    assert add(log[50:150]).imported == 50
    overtake(monkeypatch, registry, "add_import", lambda: unimport(registry, 2))
    assert add(log[100:200]).imported == 100
    overtake(monkeypatch, registry, "remove_import", lambda: add(log[150:]))
    assert unimport(registry, 3).votes == 50
    assert board(registry) == records(log[:100] + log[150:])
    overtake(monkeypatch, registry, "add_import", lambda: add(LOG[:9], "other.csv"))
    assert add(LOG[:9]).already_imported == 9
