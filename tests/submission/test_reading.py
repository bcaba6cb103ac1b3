from pathlib import Path

import pytest

from audition.base.errors import RefusedError
from audition.cli.changes import parse_change
from audition.submission import Formatter, read_source

EXAMPLES = Path(__file__).parents[2] / "examples"
# In the form of the predecessor's submission page: each value as Python prints it.
PAGE = f"""\
submission_id: owner-name_v2
developer_uid: someone
formatter: {Formatter(truncate_by_message=True).model_dump()!r}
generation_params: { {"top_k": 20, "stopping_words": [chr(10), "it's"], "best_of": 16}!r}
model_name: owner-name_v2
model_repo: owner/name
reward_repo: None
status: torndown
timestamp: 2024-06-29T06:56:04+00:00
"""


def test_a_pasted_submission_page_means_its_python_literals(read_saved):
    parsed = read_saved(PAGE.replace("\n", "\r\n"))
    assert parsed.submission.formatter == Formatter(truncate_by_message=True)
    assert parsed.submission.generation_params.stopping_words == ["\n", "it's"]
    assert (parsed.submission.model_name, parsed.submission.reward_repo) == (None, None)
    assert parsed.notes == ["Ignored the read-only fields submission_id, status, timestamp."]


def test_a_template_that_is_probably_a_slip_is_kept_with_a_note(read_saved):
    parsed = read_saved(
        'model_repo: a/b\nmodel_name: 👨\u200d🔬\nformatter:\n  memory_template: "A\xa0{memroy}"\n'
    )
    assert parsed.submission.formatter.memory_template == "A\xa0{memroy}"
    assert ["no-break" in note for note in parsed.notes] == [True, False]
    assert "never sees the memory" in parsed.notes[1]


def test_a_missing_file_is_not_taken_for_a_repo():
    with pytest.raises(RefusedError, match="file_unreadable"):
        read_source("examples/absent.yaml")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_one_of_a_models_files_points_to_its_folder(read_saved, name, tmp_path):
    with pytest.raises(RefusedError, match=f"Give its folder, {tmp_path}"):
        read_saved("{}", name)


def test_a_folder_in_a_file_is_found_from_that_file(read_saved, tmp_path):
    (tmp_path / "out").mkdir()
    assert read_saved("model_repo: ./out\n").submission.model_repo == str(tmp_path / "out")


def test_a_folder_named_like_a_repo_wins_with_a_note(read_saved, tmp_path):
    (tmp_path / "owner/name").mkdir(parents=True)
    parsed = read_saved("model_repo: owner/name\n")
    assert parsed.submission.model_repo == str(tmp_path / "owner/name")
    assert "hf.co/owner/name" in parsed.notes[0]
    assert read_saved("model_repo: hf.co/owner/name\n").submission.model_repo == "owner/name"


def test_changes_reach_nested_fields_and_keep_the_rest():
    base = {"model_repo": "a/b", "formatter": "chatml", "generation_params": {"top_k": 5}}
    typed = ["best_of=2", "formatter.response_template={bot_name}:", 'stopping_words=["\\n", "."]']
    changed = read_source(base, dict(map(parse_change, typed))).submission
    params = changed.generation_params
    assert (params.top_k, params.best_of, params.stopping_words) == (5, 2, ["\n", "."])
    assert changed.formatter.response_template == "{bot_name}:"
    assert changed.formatter.user_template.startswith("<|im_start|>")


def test_one_template_can_be_set_where_no_formatter_was():
    changed = read_source("a/b", {"formatter.bot_template": "B: {message}"}).submission
    assert changed.formatter == Formatter(bot_template="B: {message}")


@pytest.mark.parametrize("change", ["best_of", "=2", "stopping_words=\\n"])
def test_an_unclear_change_is_refused(change):
    with pytest.raises(RefusedError):
        parse_change(change)


@pytest.mark.parametrize(("name", "best_of"), [("smollm2.yaml", 4), ("distilgpt2.json", 2)])
def test_the_examples_are_valid(name, best_of):
    assert read_source(EXAMPLES / name).submission.generation_params.best_of == best_of
