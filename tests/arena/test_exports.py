import errno
import json
from datetime import timedelta
from pathlib import Path

import pytest

from audition.arena.exports import export_pairs
from audition.base.errors import RefusedError, TransientError
from audition.prompting.chat import ChatRequest
from audition.registry import battles
from audition.registry.tables import now

REQUEST = ChatRequest(memory="Ünï\0").followed_by("User", "one\ntwo\u2028three")


def battle(registry, winner, a="left", b="right"):
    sides = {"model_a": "x", "model_b": "y", "reply_a": a, "reply_b": b}
    opened = registry.battles.open(key_id="key", user_id="user-7", request=REQUEST, **sides)
    if winner:
        registry.battles.vote(opened.battle_id, winner, key_id="key")


def test_only_battles_with_a_winner_and_a_conversation_become_pairs(
    registry, tmp_path, monkeypatch
):
    monkeypatch.setattr(battles, "_READ_AT_ONCE", 2)
    battle(registry, "a", "purged")
    registry.battles.purge(now() + timedelta(seconds=1))
    for winner in ("a", "b", "b", "b", "tie", None):
        battle(registry, winner)
    battle(registry, "a", "same", "same")

    counts = export_pairs(registry, file := tmp_path / "pairs.jsonl")
    assert (counts.pairs, counts.skipped) == (4, 1)
    rows = sorted(map(json.loads, file.read_text().splitlines()), key=lambda row: row["chosen"])
    assert rows == [
        {"prompt": REQUEST.model_dump(), "chosen": "left", "rejected": "right"},
        *[{"prompt": REQUEST.model_dump(), "chosen": "right", "rejected": "left"}] * 3,
    ]
    assert file.stat().st_mode & 0o077 == 0


def test_an_export_that_fails_leaves_the_earlier_file(registry, tmp_path, monkeypatch):
    def cut_short():
        yield {}, "chosen", "rejected"
        raise TransientError("registry_unavailable", "Gone.", "Wait.")

    (folder := tmp_path / "exports").mkdir()
    (file := folder / "pairs.jsonl").write_text("earlier")
    with pytest.raises(RefusedError, match="no_votes"):
        export_pairs(registry, file, replace=True)
    monkeypatch.setattr(registry.battles, "decided", cut_short)
    with pytest.raises(TransientError):
        export_pairs(registry, file, replace=True)
    for path in (folder, folder / "absent/pairs.jsonl"):
        with pytest.raises(RefusedError, match="file_unwritable"):
            export_pairs(registry, path)
    assert [(path, path.read_text()) for path in folder.iterdir()] == [(file, "earlier")]


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_during_an_export_is_kept(registry, tmp_path, monkeypatch, hard_links):
    def overtaken():
        file.write_text("earlier")
        yield {}, "chosen", "rejected"

    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", unsupported)
    (folder := tmp_path / "exports").mkdir()
    file = folder / "pairs.jsonl"
    monkeypatch.setattr(registry.battles, "decided", overtaken)
    with pytest.raises(RefusedError, match=r"output_exists.*--replace"):
        export_pairs(registry, file)
    assert [(path, path.read_text()) for path in folder.iterdir()] == [(file, "earlier")]
    export_pairs(registry, other := folder / "other.jsonl")
    assert json.loads(other.read_text())["chosen"] == "chosen"
