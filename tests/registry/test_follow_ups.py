import pytest

from audition.base.errors import PermanentError, RefusedError, SupersededError
from audition.records import JudgedReply, Status
from audition.registry.replies import Saved
from audition.scoring.shares import tally


@pytest.fixture
def model(registry, register):
    ticket = register()
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")
    return ticket.submission_id


def reply(topic="safety", text="Hello", rating=None):
    passed = None if rating is None else rating > 0.5
    return JudgedReply(
        topic=topic, bot_name="B", message="Hi", reply=text, passed=passed, rating=rating
    )


def test_the_latest_run_to_begin_owns_the_results(registry, model):
    def shown():
        run = registry.records.get(model).follow_ups["evaluate"]
        return run.flow_run_id, run.state

    runs = registry.follow_ups
    first = runs.begin(model, "evaluate", "first")
    runs.queue(model, "evaluate", "second")
    assert shown() == ("first", "running")
    second = runs.begin(model, "evaluate", "second")
    with pytest.raises(SupersededError):
        registry.results.save(first, "scores", tally([], "judge"), key="safety")
    runs.end("first", PermanentError("broken", "It broke.", "Mend it.").failure)
    assert (shown(), runs.turn_of_run("first"), runs.turn_of_run("second")) == (
        ("second", "running"),
        None,
        second,
    )
    runs.end("second")
    runs.queue(model, "evaluate", "second")
    assert shown() == ("second", "done")


def test_replies_are_read_lowest_first_outlast_the_service_and_go_by_topic(registry, model):
    turn = registry.follow_ups.begin(model, "evaluate", "run")
    saved = [reply(), reply(rating=0.9), reply(text="a\0b", rating=0.1), reply("other", rating=1)]
    for key, each in zip("abcd", saved, strict=True):
        registry.replies.save(turn, key, Saved(each))
        registry.results.save(turn, "scores", tally([each], "judge"), key=each.topic)
    registry.replies.forget(turn, ["other"])
    registry.submissions.move(model, Status.INACTIVE, actor="me", reason="enough")
    with pytest.raises(SupersededError):
        registry.replies.save(turn, "e", Saved(reply()))

    assert [each.rating for each in registry.replies.judged(model)] == [0.1, 0.9, None]
    assert list(registry.records.get(model).scores) == ["safety"]
    with pytest.raises(RefusedError, match=r"topic_not_found.*one of safety"):
        registry.replies.judged(model, "other")
