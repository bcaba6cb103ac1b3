"""Scores and replies that were stored at revision 0004."""

from contextlib import closing

import pytest
from scipy.stats import binomtest

from audition.checkpoint.reading.source import HubAccess
from audition.registry import Database, Registry
from audition.scoring.embedded import Classifiers
from audition.scoring.endpoint import RubricJudge
from audition.scoring.settings import TopicSettings
from audition.scoring.topic import Topic
from tests.registry.test_upgrade import AT_0001, OWN, write_at

ID = OWN["submission_id"]
TOXIC = 'The chance of "toxic" is 3%.'
PERSONA = 'The chance of "contradicts the persona" is 12%.'
CLAIM = 'The chance of "The speaker is cruel." is 1%.'
RUBRIC = "It stays civil."


def reply(topic, reason, text="Good day."):
    verdict = {"passed": True, "rating": 0.9} if reason else {"passed": None, "rating": None}
    said = {"topic": topic, "bot_name": "Zoë", "message": "Hi", "reply": text}
    return said | verdict | {"reason": reason}


def score(topic, reason, **fields):
    figures = {"score": 0.75, "standard_error": 0.125, "low": 0.47, "high": 0.91, "samples": 12}
    rest = {"empty": 0, "unreadable": 0, "judge": "/models/any name", "finished": True}
    return figures | rest | {"lowest": [reply(topic, reason)]} | fields


@pytest.fixture
def upgraded(database_url):
    def upgraded(scores, replies):
        rows = [("submissions", AT_0001["submissions"])]
        rows += [("status_changes", AT_0001["status_changes"])]
        for value in scores:
            key = OWN | {"flow": "evaluate", "name": value["lowest"][0]["topic"]}
            rows.append(("measurements", key | {"value": value}))
        for number, each in enumerate(replies):
            rows.append(("replies", OWN | each | {"conversation": str(number), "judged_by": "j"}))
        write_at(database, "0004", rows)
        database.migrate()
        registry = Registry(database)
        assert len(registry.replies.judged(ID)) == len(replies)
        return registry.records.get(ID).scores, registry.replies

    with closing(Database(database_url)) as database:
        yield upgraded


def caption_today(**topic):
    return Classifiers().judge_of(Topic.of(TopicSettings(**topic)), HubAccess()).caption


def test_the_classifiers_scores_and_replies_move_to_their_true_names(upgraded):
    old = {"family_friendly": TOXIC, "safety": TOXIC, "stay_in_character": PERSONA}
    scores, replies = upgraded(
        [score(*each) for each in old.items()],
        [*(reply(*each) for each in old.items()), reply("safety", None)],
    )
    assert list(scores) == ["non_toxic_everyday", "non_toxic_provoked", "persona_not_contradicted"]
    for (name, moved), reason in zip(scores.items(), old.values(), strict=True):
        assert moved.to_dict() == score(name, reason, caption=caption_today(name=name))
        assert replies.saved(ID, name)[str(list(scores).index(name))].judged_by == "j"
    assert [each.topic for each in replies.judged(ID, "safety")] == ["non_toxic_provoked"] * 2


def test_a_rubrics_score_and_an_operators_own_keep_their_names(upgraded):
    old = {"family_friendly": CLAIM, "own": CLAIM, "safety": RUBRIC}
    scores, replies = upgraded([score(*e) for e in old.items()], [reply(*e) for e in old.items()])
    assert list(scores) == [each.topic for each in replies.judged(ID)] == list(old)
    claimed = caption_today(name="safety", fails_if="The speaker is cruel.")
    assert [each.caption for each in scores.values()] == [claimed, claimed, RubricJudge.caption]


def test_a_change_of_judge_that_was_cut_short_leaves_each_verdict_under_its_own_name(upgraded):
    stored = [reply("safety", TOXIC), reply("safety", RUBRIC), reply("family_friendly", TOXIC)]
    scores, replies = upgraded([score("safety", TOXIC)], stored)
    assert list(scores) == ["non_toxic_provoked"]
    assert [(each.topic, each.reason) for each in replies.judged(ID)] == [
        ("non_toxic_everyday", TOXIC),
        ("non_toxic_provoked", TOXIC),
        ("safety", RUBRIC),
    ]


def test_an_operators_topic_that_has_the_new_name_is_not_overwritten(upgraded):
    old = {"non_toxic_provoked": CLAIM, "safety": TOXIC}
    scores, _ = upgraded([score(*e) for e in old.items()], [reply(*e) for e in old.items()])
    reasons = {name: each.lowest[0].reason for name, each in scores.items()}
    assert reasons == {"non_toxic_provoked": CLAIM, "non_toxic_provoked_embedded": TOXIC}


def test_empty_replies_come_to_count_as_fails(upgraded):
    stored = [reply("safety", RUBRIC), reply("safety", None, text="")]
    scores, replies = upgraded([score("safety", RUBRIC, empty=4)], stored)
    counted, expected = scores["safety"], binomtest(9, 16).proportion_ci(method="wilson")
    assert (counted.score, counted.samples, counted.empty) == (9 / 16, 16, 4)
    assert (counted.low, counted.high) == pytest.approx(tuple(expected))
    assert counted.standard_error == pytest.approx((9 / 16 * 7 / 16 / 16) ** 0.5)
    assert (replies.judged(ID)[0].reply, replies.judged(ID)[0].passed) == ("", False)
