"""What preflight fills in where a submission leaves it out."""

import json

import pytest
from pydantic import ValidationError

from audition.cli.views import print_check
from audition.prompting.chat import ChatRequest
from audition.prompting.rendering import Renderer
from audition.prompting.vocabulary import Vocabulary
from audition.records import CheckReport
from audition.serving.loading import load_model
from audition.serving.reward import RewardModel
from audition.serving.spec import Variant
from audition.submission import Submission
from audition.submission.formatter import PRESETS
from tests.support.models import checked, conversion, save, tiny, tokenizer
from tests.support.scripted import variant_of

PYGMALION = PRESETS["pygmalion"]


@pytest.fixture
def instruct(tmp_path):
    return save(tiny(), tmp_path / "instruct")


@pytest.fixture(scope="module")
def reward(tmp_path_factory):
    return str(save(tiny(labels=1), tmp_path_factory.mktemp("reward")))


def without_template(folder):
    (folder / "chat_template.jinja").unlink()
    return folder


def with_manifest(folder, **training):
    sources = [{"base_model": "a/b", "commits": {}, **training}, {"dataset": "a/c", "key": "0"}]
    (folder / "manifest.json").write_text(json.dumps({"format_version": 1, "sources": sources}))
    return folder


def served(found):
    assert found.problems == []
    params = found.submission.generation_params
    return found.submission.formatter, params.stopping_words, params.best_of


def test_a_model_gets_its_own_template_and_one_without_gets_pygmalion(instruct):
    assert served(found := checked(instruct)) == ("tokenizer", [], 1)
    assert found.notes == []
    assert served(checked(without_template(instruct))) == (PYGMALION, ["\n"], 1)


@pytest.mark.parametrize(
    ("given", "stops"),
    [
        ({"formatter": "chatml"}, []),
        ({"formatter": "pygmalion"}, ["\n"]),
        ({"formatter": "vicuna"}, ["\n"]),
        ({"formatter": "vicuna", "stopping_words": []}, []),
        ({"stopping_words": ["\n"]}, ["\n"]),
    ],
)
def test_a_newline_ends_a_reply_only_where_no_marker_does(instruct, given, stops):
    assert served(checked(instruct, **given))[1] == stops


def test_a_reward_model_gets_its_own_format_and_eight_candidates(instruct, reward, tmp_path):
    stored = Submission.model_validate_json(Submission(model_repo=str(instruct)).model_dump_json())
    found = checked(stored, reward_repo=reward)
    assert (found.submission.reward_formatter, served(found)[2]) == ("tokenizer", 8)
    assert found.notes == []
    plain = without_template(save(tiny(labels=1), tmp_path / "plain"))
    assert checked(stored, reward_repo=str(plain)).submission.reward_formatter == PYGMALION


def test_a_given_best_of_with_nothing_to_rank_is_kept_with_a_note(instruct):
    found = checked(instruct, best_of=4)
    assert served(found)[2] == 4
    assert ["likeliest of the 4" in note for note in found.notes] == [True]


def test_a_stored_submission_keeps_what_it_had(instruct):
    stored = {
        "model_repo": str(instruct),
        "formatter": PYGMALION.model_dump(),
        "generation_params": {"stopping_words": ["\n"], "best_of": 8, "max_input_tokens": None},
    }
    found = checked(Submission.model_validate(stored), temperature=0.5)
    assert served(found) == (PYGMALION, ["\n"], 8)


def test_a_fine_tune_that_records_no_format_gets_pygmalion_with_a_note(instruct):
    key = checked(instruct).recipes["model"].key
    found = checked(with_manifest(instruct))
    assert served(found) == (PYGMALION, ["\n"], 1)
    assert ["does not record its format" in note for note in found.notes] == [True]
    assert found.recipes["model"].key == key
    assert checked(instruct, formatter="tokenizer").notes == []


def test_a_recorded_format_that_is_none_is_refused(instruct):
    (problem,) = checked(with_manifest(instruct, formatter="alpaca")).problems
    assert (problem.code, "manifest.json" in problem.message) == ("file_corrupt", True)


@pytest.mark.parametrize("text", ["[", "[]", '{"format_version": 1, "sources": [{"name": "a"}]}'])
def test_any_other_manifest_is_ignored(instruct, text):
    (instruct / "manifest.json").write_text(text)
    assert served(checked(instruct))[0] == "tokenizer"


def test_a_service_takes_only_resolved_settings(instruct):
    def spec(submission):
        return variant_of(**{k: v for k, v in submission if k in Variant.model_fields})

    params = spec(checked(instruct).submission).generation_params
    assert (params.stopping_words, params.best_of) == ([], 1)
    with pytest.raises(ValidationError, match=r"(?s)formatter.*stopping_words.*best_of"):
        spec(Submission(model_repo="a/b"))


def test_check_shows_what_was_chosen(instruct, reward, capsys):
    found = checked(without_template(instruct), reward_repo=reward)
    shown = {"submission": found.submission, "estimate": found.estimate}
    print_check(CheckReport(ok=True, problems=[], notes=[], **shown))
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"formatter pygmalion", "reward formatter tokenizer", "best of 8"} < lines


@pytest.mark.parametrize(
    ("recorded", "end"), [({}, "assistant\nYes"), ({"closes_turns": True}, "Yes<|im_end|>\n")]
)
def test_a_fine_tuned_reward_model_is_read_where_it_was_trained(instruct, tmp_path, recorded, end):
    tuned = with_manifest(save(tiny(labels=1), tmp_path / "rm"), formatter="tokenizer", **recorded)
    folder = conversion(instruct, tmp_path, role="reward", reward_repo=str(tuned)).write()
    vocabulary = Vocabulary.load(folder)
    renderer = Renderer.of("tokenizer", vocabulary.chat_template)
    reward = RewardModel(load_model(folder, "reward"), vocabulary, renderer)
    (ids,) = reward.inputs(ChatRequest().followed_by("User", "Hi"), ["Yes"])
    assert tokenizer().decode(ids).endswith(end)
