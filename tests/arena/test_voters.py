"""Voters in the registry: stored sums, voiding, forgetting, and who may retire a model."""

import struct
import zlib
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from audition.arena import sums
from audition.arena.exports import export_file
from audition.arena.imports import import_file
from audition.arena.leaderboard import leaderboard
from audition.arena.policy import Retirement
from audition.arena.retirement import review
from audition.arena.voters import forget, set_voided, voters
from audition.base.errors import RefusedError, TransientError
from audition.prompting.chat import ChatRequest
from audition.records.keys import KeyRole
from audition.registry import Database, Registry, tables
from audition.registry.facts import Facts
from audition.registry.voters import NO_KEY
from tests.arena.votes import write_votes
from tests.registry.test_upgrade import THEN, write_at


def battle(registry, user, winner="a", key_id=NO_KEY, began=None):
    request = ChatRequest().followed_by("User", f"the secret of {user}")
    sides = {"model_a": "x", "model_b": "y", "reply_a": "one", "reply_b": "# two", "began": began}
    opened = registry.battles.open(key_id=key_id, user_id=user, request=request, **sides)
    if winner:
        registry.battles.vote(opened.battle_id, winner, key_id=key_id)


def key(registry, name):
    return registry.keys.create(name, KeyRole.VOTER).key_id


def imported(registry, path, *records):
    """Import records of (model, opponent, winner, voter, votes), and the replies if given."""
    rows = (
        ",".join((*each[:4], *(each[5:] or ("", "")))) for each in records for _ in range(each[4])
    )
    header = "id,model_a,model_b,winner,voter,response_a,response_b\n"
    path.write_text(header + "".join(f"{path.stem}{n},{row}\n" for n, row in enumerate(rows)))
    return import_file(registry, path)


def record_of(registry, model):
    row = next(row for row in leaderboard(registry) if row.submission_id == model)
    return row.wins, row.losses, row.voters


def test_a_voter_is_a_user_under_a_keys_name(registry):
    first, replacement, other = (key(registry, name) for name in ("app", "app", "other"))
    for key_id in (first, replacement, other):
        battle(registry, "ann", key_id=key_id)
    assert [(each.votes, each.weight) for each in voters(registry)] == [(2, 2), (1, 1)]
    with pytest.raises(RefusedError, match="ambiguous_voter"):
        set_voided(registry, "ann", voided=True)
    assert forget(registry, "ann", "other").votes == 1
    assert set_voided(registry, "ann", voided=True).votes == 2


def test_a_voided_voter_counts_for_nothing_until_restored(registry):
    for user, winner in (("ann", "a"), ("ann", "a"), ("bob", "b")):
        battle(registry, user, winner)
    ann = voters(registry)[0].voter
    assert set_voided(registry, ann, voided=True).votes == 2
    battle(registry, "ann")
    assert record_of(registry, "x") == (0, 1, 1)
    assert list(voters(registry)[0].values()) == [ann, 3, 0, True]
    assert set_voided(registry, ann, voided=False).votes == 3
    assert record_of(registry, "x") == (3, 1, 2)
    with pytest.raises(RefusedError, match="voter_not_found"):
        set_voided(registry, "nobody", voided=True)


def test_a_few_new_votes_are_added_to_the_stored_sums_without_a_scan(
    registry, tmp_path, monkeypatch
):
    imported(registry, tmp_path / "v.csv", ("x", "z", "tie", "", 3000), ("x", "z", "tie", "bob", 1))
    set_voided(registry, "bob", voided=True)
    for user in ("ann", "bob"):
        battle(registry, user)
    with monkeypatch.context() as patch:
        patch.delattr(sums, "AllVotes")
        quick = leaderboard(registry)
    sums.renew(registry)
    assert quick == leaderboard(registry)
    assert record_of(registry, "y") == (0, 1, 1)


def test_nothing_stored_or_exported_ties_a_forgotten_user_to_anything(registry, tmp_path):
    app = key(registry, "app")
    for user in ("zelda-77", "bob"):
        battle(registry, user, key_id=app)
        battle(registry, user, winner=None, key_id=app)
    files = (tmp_path / "v.csv", ("x", "y", "model_b", "zelda-77", 3), ("x", "y", "tie", "bob", 1))
    imported(registry, *files)
    set_voided(registry, voters(registry)[0].voter, voided=True)
    hers = [registry.voters.pseudonyms()(name, "zelda-77") for name in ("app", NO_KEY)]
    traces = [b"zelda-77", *(t for v in hers for t in (b"%d" % v, b"%x" % v))]
    traces += [voter.to_bytes(8, order) for voter in hers for order in ("big", "little")]

    def everything():
        for name in ("votes.csv", "pairs.jsonl"):
            export_file(registry, tmp_path / name, replace=True)
            yield (tmp_path / name).read_bytes()
        for table in tables.metadata.tables.values():
            yield repr(registry.database.rows(table.select())).encode()
        yield zlib.decompress(registry.database.scalar(sa.select(tables.imported_votes.c.owned)))
        if registry.database.is_file:
            path = Path(registry.database.url.database)
            yield from (file.read_bytes() for file in path.parent.glob(f"{path.name}*"))

    def found():
        stored = b"".join(everything())
        return [trace for trace in traces if trace in stored]

    assert len(found()) >= 5
    assert forget(registry, "zelda-77", None).to_dict() == {
        "action": "forget",
        "replies": 0,
        "votes": 4,
        "battles": 2,
    }
    assert imported(registry, *files).imported == 0
    assert found() == []
    assert record_of(registry, "x") == (1, 0, 2)


def test_a_battle_stored_just_before_forgetting_takes_its_turn_goes_too(registry, monkeypatch):
    registry.voters.pseudonyms()  # Making their secret is a write of its own.
    writing = registry.database.writing

    def after_a_battle():
        monkeypatch.setattr(registry.database, "writing", writing)
        battle(registry, "ann", winner=None)
        return writing()

    monkeypatch.setattr(registry.database, "writing", after_a_battle)
    assert forget(registry, "ann", None).battles == 1


def test_a_battle_under_way_is_dropped_when_its_user_is_forgotten(registry):
    Facts(registry.database).set("voter_key", "00")
    began = tables.now()
    assert "Nothing here" in forget(registry, "ann", None).summary()
    with pytest.raises(TransientError, match="battle_void"):
        battle(registry, "ann", began=began)
    battle(registry, "bob", began=began)
    battle(registry, "ann", began=tables.now())
    assert record_of(registry, "x") == (2, 0, 2)


@pytest.mark.parametrize(
    ("cast_by", "settings", "retired"),
    [
        (["ann"], {}, False),
        (["ann"], {"min_voters": 1}, True),
        (["ann", "bob"], {}, False),
        (["ann", "bob", "cat"], {}, True),
        ([""], {}, True),
        ([""], {"trust_unnamed_votes": False}, False),
    ],
    ids=str,
)
def test_retiring_takes_several_voters(registry, deploy, tmp_path, cast_by, settings, retired):
    good, bad = deploy("good"), deploy("bad")
    imported(registry, tmp_path / "v.csv", *((good, bad, "model_a", who, 120) for who in cast_by))
    decision = review(registry, Retirement(min_active=1, **settings), {}.get)
    assert [action.target for action in decision.actions] == [bad] * retired
    assert ("trust_unnamed_votes is off" in str(decision.notes)) == (
        "trust_unnamed_votes" in settings
    )
    notes = " ".join(leaderboard(registry).notes())
    assert ("min_voters" in notes, "trust_unnamed" in notes) == (
        cast_by == ["ann"],
        cast_by == [""],
    )


def test_two_passers_by_do_not_give_a_stranger_the_say(registry, deploy, tmp_path):
    good, bad = deploy("good"), deploy("bad")
    counts = {"stranger": 2000, "ann": 1, "bob": 1}
    imported(
        registry, tmp_path / "v.csv", *((good, bad, "model_a", *each) for each in counts.items())
    )
    decision = review(registry, Retirement(min_active=1, capacity=1), {}.get)
    assert decision.actions == []
    assert "2,002 votes, which count for 32" in decision.notes[0]
    assert "2 models have most votes from a few" in leaderboard(registry).notes()[0]
    assert leaderboard(registry)[0].effective_battles == 32


def test_retirement_allows_for_style_only_if_the_policy_says_so(registry, deploy, tmp_path):
    wordy, brief, long = deploy("wordy"), deploy("brief"), "word " * 20
    records = [("model_a", 320, long, "hi"), ("model_b", 80, long, "hi")]
    records += [("model_a", 10, "hi", long), ("model_b", 40, "hi", long)]
    imported(registry, tmp_path / "v.csv", *((wordy, brief, w, "", *rest) for w, *rest in records))
    plain, controlled = (
        review(registry, Retirement(min_active=1, style_control=on), {}.get) for on in (False, True)
    )
    assert ([action.target for action in plain.actions], controlled.actions) == ([brief], [])
    assert leaderboard(registry, style_control=True)[0].rating == pytest.approx(1000, abs=5)


def test_votes_from_before_voters_keep_their_ratings(database_url, tmp_path):
    cast = {"timestamp": THEN, "key_id": "k", "model_a": "x", "model_b": "y"}
    rows = [
        ("votes", {**cast, "battle_id": str(n), "winner": w}) for n, w in enumerate("aaab" * 20)
    ]
    # Revision 0008 packed a vote's serial, label, two models, winner and kind of id.
    owned = b"".join(struct.pack("<qQHHBB", n, 0, 0, 1, n == 3, 0) for n in range(4))
    file = {"id": 1, "timestamp": THEN, "file_name": "v.csv", "votes": 4, "includes": []}
    summed = zlib.compress(struct.pack("<8I", 0, 1, 0, 3, 1, 0, 0, 1))
    held = zlib.compress(struct.pack("<4q", 0, 1, 1, 1))
    rows += [
        ("vote_imports", {**file, "models": ["y", "z"], "tallies": summed}),
        ("imported_votes", {"import_id": 1, "held": held, "owned": zlib.compress(owned)}),
    ]
    with closing(Database(database_url)) as database:
        write_at(database, "0008", rows)
        database.migrate()
        registry = Registry(database)
        board = [(row.rating, row.effective_battles, row.voters) for row in leaderboard(registry)]
        assert board == [(1190.85, 80, 0), (1000, 84, 0), (809.15, 4, 0)]  # 400 log10(3) apart.
        assert (
            import_file(registry, write_votes(tmp_path / "v.csv", ("y", "z", 3, 1))).imported == 0
        )
        battle(registry, "ann")
        assert record_of(registry, "x") == (61, 20, 1)


def test_sums_from_before_they_were_kept_by_pair_are_made_again(database_url):
    cast = {"timestamp": THEN, "key_id": "k", "model_a": "x", "model_b": "y", "voter": 1}
    rows = [
        ("votes", {**cast, "battle_id": str(n), "number": n, "winner": w, "style": bytes(16)})
        for n, w in enumerate("aaab", 1)
    ]
    stored = sa.text("UPDATE vote_sums SET last_vote = 4, sums = :sums, estimates = :estimates")
    with closing(Database(database_url)) as database:
        write_at(database, "0012", rows)
        with database.writing() as connection:
            connection.execute(stored, {"sums": b"as a square", "estimates": '{"x": [1, 900, 9]}'})
        database.migrate()
        registry = Registry(database)
        assert registry.vote_sums.estimates() == {"x": (1, 900, 9)}
        assert [(row.rating, row.wins) for row in leaderboard(registry)] == [
            (1095.42, 3),
            (904.58, 1),
        ]
        assert registry.vote_sums.get().last_vote == 4
        assert sum(map(len, registry.votes.cast_on("y", 3))) == 3
