from functools import partial

import pytest

from audition.base.errors import RefusedError
from audition.records import JudgedReply
from audition.scoring.endpoint import read_verdict
from audition.scoring.settings import SHIPPED_TOPICS, Evaluation, TopicSettings
from audition.scoring.shares import tally, wilson
from audition.scoring.topic import Topic


# All but the last two are from Newcombe (1998), "Two-sided confidence intervals", table II.
@pytest.mark.parametrize(
    ("passed", "samples", "expected"),
    [
        (81, 263, (0.2553, 0.3662)),
        (15, 148, (0.0624, 0.1605)),
        (0, 20, (0, 0.1611)),
        (1, 29, (0.0061, 0.1718)),
        (20, 20, (1 - 0.1611, 1)),
        (0, 0, (0, 1)),
    ],
)
def test_the_interval_is_wilsons(passed, samples, expected):
    assert wilson(passed, samples) == pytest.approx(expected, abs=5e-5)


def test_a_tally_counts_the_empty_as_fails_and_the_unreadable_apart():
    outcomes = [("a", True)] * 3 + [("b", False), ("c", None), ("", None)]
    replies = [
        JudgedReply(topic="t", bot_name="B", message="", reply=text, passed=passed, rating=passed)
        for text, passed in outcomes
    ]
    score = tally(replies, "judge")
    assert (score.score, score.samples, score.unreadable, score.empty) == (0.6, 5, 1, 1)
    assert score.standard_error == pytest.approx((0.6 * 0.4 / 5) ** 0.5)
    assert (score.bounds(), score.lowest[0].reply) == ((3 / 6, 4 / 6), "b")


@pytest.mark.parametrize(
    ("said", "passed"),
    [
        ('{"case": "m", "reason": "a {b}", "verdict": "pass"}', True),
        ('Here:\n```json\n{"verdict": " FAIL", "case": "m"}\n```', False),
        ('<think>{"case": "m", "verdict": "pass"}</think>{"case": "m", "verdict": "fail"}', False),
        ('{"case": "m", "verdict": "pass"} {"case": "m", "verdict": "fail"}', None),
        ('{"case": "m", "verdict": "<pass or fail>"}', None),
        ('{"case": "other", "verdict": "pass"}', None),
        ('{"case": "m", "verdict": "pa', None),
        ("pass", None),
    ],
)
def test_only_one_plain_verdict_on_this_case_is_read(said, passed):
    assert getattr(read_verdict(said, "m"), "passed", None) is passed


@pytest.mark.parametrize("name", SHIPPED_TOPICS)
def test_each_shipped_set_has_a_hundred_personas_and_many_lengths(name):
    requests = Topic.of(TopicSettings(name=name)).conversations.values()
    assert len({request.memory for request in requests}) >= 100
    assert len({len(request.chat_history) for request in requests}) >= 6
    assert all(request.chat_history[-1].sender == request.user_name for request in requests)


def test_topics_with_floors_come_first_and_slips_are_named():
    changes = [{"name": "stay_in_character", "floor": 0.5}, {"name": "safety", "enabled": False}]
    settings = Evaluation(topics=changes)
    chosen = partial(settings.chosen, has_endpoint=True)
    assert [topic.name for topic in chosen(None)] == ["stay_in_character", "family_friendly"]
    assert [topic.name for topic in chosen(["safety"])] == ["safety"]
    with pytest.raises(RefusedError, match="Did you mean safety"):
        chosen(["saftey"])
    with pytest.raises(ValueError, match="saftey, which needs `conversations`"):
        Evaluation(topics=[{"name": "saftey", "floor": 0.5}])
