"""Decides whether a model's scores take it out of service."""

from collections.abc import Callable, Iterable

from audition.base.errors import AuditionError
from audition.records import Score
from audition.scoring.evaluation import unreadable
from audition.scoring.settings import TopicSettings, passes


def shortfall(topic: TopicSettings, score: Score) -> str | None:
    """Return why the model must go, if it must. Verdicts that cannot be read decide nothing."""
    if topic.floor is None or passes(score, topic.floor):
        return None
    if score.bounds()[1] >= topic.floor:
        raise unreadable(topic.name, score, f"They would decide its floor of {topic.floor:g}.")
    return f"{topic.name} is under its floor of {topic.floor:g}: {score.summary()}"


def first_shortfall(
    topics: Iterable[TopicSettings], score: Callable[[TopicSettings], Score]
) -> tuple[str | None, AuditionError | None]:
    """Score the topics until one is under its floor. Returns that shortfall, and a judge's error.

    A judge's error does not end the scoring, since the next topic may have another judge.
    """
    unjudged = None
    for topic in topics:
        try:
            if reason := shortfall(topic, score(topic)):
                return reason, unjudged
        except AuditionError as error:
            if not error.code.startswith("judge_"):
                raise
            unjudged = unjudged or error
    return None, unjudged
