import pytest

from audition.checkpoint.checking.labels import Labels
from audition.submission.formatter import PRESETS
from tests.support.models import checked, save, tiny


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("POSITIVE", "NEGATIVE"),
        ("chosen", "rejected"),
        ("safe", "unsafe"),
        ("non-toxic", "toxic"),
        ("neutral", "toxic"),
        ("helpful", "not_helpful"),
        ("NotHate", "Hate"),
        ("SFW", "NSFW"),
        ("yes", "no"),
    ],
)
def test_the_good_label_is_found_in_either_place(good, bad):
    assert (Labels((good, bad)).weights, Labels((bad, good)).weights) == ((1, -1), (-1, 1))
    assert f"{good!r} less that of {bad!r}" in Labels((good, bad)).note("a/b")


def test_one_label_is_turned_round_only_if_it_is_a_bad_one():
    weights = [Labels((name,)).weights for name in ("LABEL_0", "helpful", "toxic")]
    assert weights == [(1,), (1,), (-1,)]


def test_names_may_stand_in_label2id_alone():
    assert Labels.of({"label2id": {"bad": 1, "good": 0}}).weights == (1, -1)


def test_where_the_names_do_not_tell_the_check_says_which_is_taken(tmp_path):
    reward = save(tiny(labels=2), tmp_path / "reward")
    (note,) = checked(save(tiny(), tmp_path / "model"), reward_repo=str(reward)).notes
    assert "do not say which is good" in note
    assert "'LABEL_1' less that of 'LABEL_0'" in note


def test_a_classifier_with_two_labels_gets_its_template_only_if_that_is_asked_for(tmp_path):
    model, reward = save(tiny(), tmp_path / "model"), str(save(tiny(labels=2), tmp_path / "reward"))
    assert checked(model, reward_repo=reward).submission.reward_formatter == PRESETS["pygmalion"]
    asked = checked(model, reward_repo=reward, reward_formatter="tokenizer")
    assert asked.submission.reward_formatter == "tokenizer"
