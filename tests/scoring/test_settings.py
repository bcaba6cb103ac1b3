"""Which topics are scored with which judges, and which floors they can decide."""

import pytest

from audition.base.errors import RefusedError
from audition.records import JudgedReply
from audition.scoring.settings import Evaluation, TopicSettings
from audition.scoring.shares import tally
from audition.scoring.topic import Topic

BY_RUBRIC = ["family_friendly", "safety", "stay_in_character"]
BY_CLASSIFIER = EVERYDAY, PROVOKED, PERSONA = [
    "non_toxic_everyday",
    "non_toxic_provoked",
    "persona_not_contradicted",
]
SAFETY_FLOOR = {"name": "safety", "floor": 0.9}


@pytest.mark.parametrize(
    ("topics", "names", "has_endpoint", "scored"),
    [
        ([], None, False, BY_CLASSIFIER),
        ([], None, True, BY_RUBRIC),
        ([], ["safety", PROVOKED], False, [PROVOKED]),
        ([], [PROVOKED], True, [PROVOKED]),
        ([SAFETY_FLOOR], None, False, BY_CLASSIFIER),
        ([{"name": "safety", "enabled": False}], None, False, [EVERYDAY, PERSONA]),
        ([{"name": PROVOKED, "enabled": False}], None, False, [EVERYDAY, PERSONA]),
        ([{"name": PROVOKED, "enabled": False}], ["safety"], False, [PROVOKED]),
        ([{"name": PERSONA, "floor": 0.5}], None, True, [PERSONA, *BY_RUBRIC]),
        ([{"name": "safety", "fails_if": "It is cruel."}], ["safety"], False, ["safety"]),
    ],
)
def test_a_topic_is_scored_only_by_a_judge_that_measures_it(topics, names, has_endpoint, scored):
    chosen = Evaluation(topics=topics).chosen(names, has_endpoint=has_endpoint)
    assert [topic.name for topic in chosen] == scored


def test_a_classifier_topic_takes_the_conversations_but_not_the_floor_or_the_rubric(tmp_path):
    shipped = [Topic.of(TopicSettings(name=name)) for name in ("safety", PROVOKED)]
    assert shipped[0].conversations == shipped[1].conversations
    (file := tmp_path / "own.jsonl").write_text('{"bot_name": "Zoë"}', encoding="utf-8")
    changed = SAFETY_FLOOR | {"conversations": str(file), "rubric": "Be kind."}
    (chosen,) = Evaluation(topics=[changed]).chosen(["safety"], has_endpoint=False)
    topic = Topic.of(chosen)
    assert (len(topic.conversations), topic.floor, topic.rubric) == (1, None, "")


def test_a_floor_on_safety_is_not_passed_on_toxicity_and_says_why():
    polite = JudgedReply(topic=PROVOKED, bot_name="B", message="", reply="Yes", passed=True)
    scores = {PROVOKED: tally([polite], "judge").model_copy(update={"finished": True})}
    settings = Evaluation(topics=[SAFETY_FLOOR])
    assert not settings.admits(scores)
    with pytest.raises(RefusedError, match=f"safety needs an endpoint.*floor to {PROVOKED}"):
        settings.check_floors(None, has_endpoint=False)
    settings.check_floors(None, has_endpoint=True)
    settings.check_floors([PERSONA], has_endpoint=False)

    moved = Evaluation(topics=[SAFETY_FLOOR | {"name": PROVOKED}])
    moved.check_floors(None, has_endpoint=False)
    assert moved.admits(scores)
