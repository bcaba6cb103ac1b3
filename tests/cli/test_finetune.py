import json

from audition.cli.main import run
from tests.support.finetunes import write_dialogues


def test_a_bad_file_or_a_missing_extra_is_refused_before_anything_starts(
    tmp_path, monkeypatch, capsys
):
    def refusal(**fields):
        document = {"base_model": "a/b", "dataset": "rows.jsonl", **fields}
        (file := tmp_path / "finetune.json").write_text(json.dumps(document))
        assert run(["finetune", str(file), "--json"]) == 2
        return json.loads(capsys.readouterr().out)["error"]

    monkeypatch.setenv("AUDITION_HOME", str(tmp_path / "home"))
    write_dialogues(tmp_path / "rows.jsonl")
    assert "`nodes`" in refusal(node=2)["fix"]
    monkeypatch.setattr("audition.training.reading.find_spec", lambda name: None)
    assert refusal()["code"] == "extra_missing"
    assert not (tmp_path / "home").exists()
