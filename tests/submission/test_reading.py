import json
from pathlib import Path

import pytest

from audition.base.errors import RefusedError
from audition.cli.changes import parse_change
from audition.submission import Formatter, read_source

EXAMPLES = Path(__file__).parents[2] / "examples"
CLEAN = """\
model_repo: owner/name
model_name: Café
generation_params:
  temperature: 0.7
  best_of: 4
  stopping_words: ["\\n", "User:"]
"""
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


@pytest.fixture
def read(tmp_path):
    def read(content, name="submission.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(tmp_path / name)

    return read


def as_json(**params):
    params = {"temperature": 0.7, "best_of": 4, "stopping_words": ["\n", "User:"], **params}
    fields = {"model_repo": "owner/name", "model_name": "Café", "generation_params": params}
    return json.dumps(fields, indent="\t")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="bom"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param(CLEAN.encode("utf-16-be"), id="utf-16 with no mark"),
        pytest.param(CLEAN.replace("0.7", '"0.7"').replace("4", "' 4 '"), id="quoted numbers"),
        pytest.param(CLEAN.replace("owner/name", '" hf.co/owner/name "'), id="address"),
        pytest.param("".join(f"   {line}  \n" for line in CLEAN.splitlines()), id="stray spaces"),
        pytest.param(
            f"---\n# note\n{CLEAN}  top_k: None # 1\nrevision: # later\n---\n",
            id="markers and blanks",
        ),
        pytest.param(f"```yaml\n{CLEAN}```\n", id="markdown fence"),
        pytest.param(CLEAN.replace("  ", "\t"), id="tabs"),
        pytest.param(CLEAN.replace("  best_of", "\tbest_of"), id="a tab among spaces"),
        pytest.param(CLEAN.replace(" ", "\xa0").replace(",\xa0", ", "), id="no-break spaces"),
        pytest.param("// note\n" + as_json(), id="json with a comment"),
        pytest.param(as_json(), id="json with tabs"),
        pytest.param(as_json(best_of=4.0, temperature="7e-1").encode("utf-16"), id="json utf-16"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    expected = read(CLEAN).submission
    assert expected.generation_params.stopping_words == ["\n", "User:"]
    assert read(content).submission == expected


def test_a_pasted_submission_page_means_its_python_literals(read):
    parsed = read(PAGE.replace("\n", "\r\n"))
    assert parsed.submission.formatter == Formatter(truncate_by_message=True)
    assert parsed.submission.generation_params.stopping_words == ["\n", "it's"]
    assert (parsed.submission.model_name, parsed.submission.reward_repo) == (None, None)
    assert parsed.notes == ["Ignored the read-only fields submission_id, status, timestamp."]


@pytest.mark.parametrize("text", ["1.10", "0123456", "1e5", "no", "2024-06-29"])
def test_text_that_yaml_would_convert_stays_as_typed(read, text):
    assert read(f"model_repo: a/b\nrevision: {text}\n").submission.revision == text


def test_yamls_doubled_quote_is_not_read_as_two_python_strings(read):
    parsed = read("model_repo: a/b\nformatter: {'response_template': 'It''s me:'}\n")
    assert parsed.submission.formatter.response_template == "It's me:"


def test_a_template_that_is_probably_a_slip_is_kept_with_a_note(read):
    parsed = read(
        'model_repo: a/b\nmodel_name: 👨\u200d🔬\nformatter:\n  memory_template: "A\xa0{memroy}"\n'
    )
    assert parsed.submission.formatter.memory_template == "A\xa0{memroy}"
    assert ["no-break" in note for note in parsed.notes] == [True, False]
    assert "never sees the memory" in parsed.notes[1]


def test_anchors_and_merges_work(read):
    text = "model_repo: a/b\nformatter: &f\n  response_template: A\nreward_formatter:\n  <<: *f\n"
    assert read(text).submission.reward_formatter.response_template == "A"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "code", "said"),
    [
        (CLEAN.replace('"\\n"', "'\\n'"), "file_ambiguous", "Line 6"),
        (CLEAN + "model_repo: other/name\n", "file_ambiguous", "`model_repo` twice"),
        ('{"model_repo": "a/b", "model_repo": "c/d"}', "file_ambiguous", "`model_repo` twice"),
        (
            "model_repo: a/b\nformatter:\n  response_template: |\n    A\\n\n",
            "file_ambiguous",
            "Line 3",
        ),
        ('{"model_repo": "a/b", "generation_params": {"top_p": NaN}}', "invalid_field", "finite"),
        (
            "model_repo: a/b\nformatter:\n  response_template: ### Response:\n",
            "file_ambiguous",
            "comment",
        ),
        ("model_repo: a/b\nmodel_name: Bot #1\n", "file_ambiguous", "comment"),
        (CLEAN.replace('"User:"', "“User”"), "file_ambiguous", "curly"),
        (
            "model_repo: a/b\ngeneration_params:\n  stopping_words: A, B\n",
            "invalid_field",
            "or several",
        ),
        (CLEAN.replace(' ["\\n", "User:"]', "\n  - A\n\t- B"), "file_ambiguous", "tab's width"),
        (f"{CLEAN}---\n{CLEAN}", "file_ambiguous", "2 documents"),
        (CLEAN.encode("cp1252"), "file_encoding", "Line 2"),
        ("", "file_malformed", "empty"),
        ("- a\n- b\n", "file_malformed", "does not hold fields"),
        ("model_repo: a/b\n  best_of: 2\n", "file_malformed", "line 2"),
        ('{"model_repo": "a/b"', "file_malformed", "line 1"),
        (BOMB, "file_too_large", "aliases counted"),
        ("a: &a [*a]\n", "file_too_large", "deeper than 16"),
        ("[" * 100_000, "file_too_large", "deeper than 16"),
        ("a: " + "[" * 100_000, "file_too_large", "deeper than 16"),
        ("#" * (1 << 20) + "\n", "file_too_large", "1 MiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_reason(read, content, code, said):
    with pytest.raises(RefusedError) as refusal:
        read(content)
    assert refusal.value.code == code
    assert said in refusal.value.message


def test_a_missing_file_is_not_taken_for_a_repo():
    with pytest.raises(RefusedError, match="file_unreadable"):
        read_source("examples/absent.yaml")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_one_of_a_models_files_points_to_its_folder(read, name, tmp_path):
    with pytest.raises(RefusedError, match=f"Give its folder, {tmp_path}"):
        read("{}", name)


def test_a_folder_in_a_file_is_found_from_that_file(read, tmp_path):
    (tmp_path / "out").mkdir()
    assert read("model_repo: ./out\n").submission.model_repo == str(tmp_path / "out")


def test_a_folder_named_like_a_repo_wins_with_a_note(read, tmp_path):
    (tmp_path / "owner/name").mkdir(parents=True)
    parsed = read("model_repo: owner/name\n")
    assert parsed.submission.model_repo == str(tmp_path / "owner/name")
    assert "hf.co/owner/name" in parsed.notes[0]
    assert read("model_repo: hf.co/owner/name\n").submission.model_repo == "owner/name"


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
