"""YAML and JSON files, with a submission as the example."""

import json

import pytest

from audition.base.errors import RefusedError

CLEAN = """\
model_repo: owner/name
model_name: Café
generation_params:
  temperature: 0.7
  best_of: 4
  stopping_words: ["\\n", "User:"]
"""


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
def test_a_file_as_people_save_it_reads_like_the_clean_one(read_saved, content):
    expected = read_saved(CLEAN).submission
    assert expected.generation_params.stopping_words == ["\n", "User:"]
    assert read_saved(content).submission == expected


@pytest.mark.parametrize("text", ["1.10", "0123456", "1e5", "no", "2024-06-29"])
def test_text_that_yaml_would_convert_stays_as_typed(read_saved, text):
    assert read_saved(f"model_repo: a/b\nrevision: {text}\n").submission.revision == text


def test_yamls_doubled_quote_is_not_read_as_two_python_strings(read_saved):
    parsed = read_saved("model_repo: a/b\nformatter: {'response_template': 'It''s me:'}\n")
    assert parsed.submission.formatter.response_template == "It's me:"


def test_anchors_and_merges_work(read_saved):
    text = "model_repo: a/b\nformatter: &f\n  response_template: A\nreward_formatter:\n  <<: *f\n"
    assert read_saved(text).submission.reward_formatter.response_template == "A"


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
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_reason(
    read_saved, content, code, said
):
    with pytest.raises(RefusedError) as refusal:
        read_saved(content)
    assert refusal.value.code == code
    assert said in refusal.value.message
