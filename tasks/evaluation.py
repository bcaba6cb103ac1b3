"""Scores a deployed model, topic by topic."""

from collections.abc import Iterator
from contextlib import contextmanager

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import AuditionError
from audition.blocks import EvaluationSettings
from audition.blocks.current import current_services
from audition.blocks.judges import current_judge, has_endpoint
from audition.records import Score
from audition.registry.follow_ups import FollowUpLease
from audition.runtime.caller import ServiceCaller
from audition.scoring.evaluation import Evaluator, Plan, unreadable
from audition.scoring.settings import TopicSettings, passes
from audition.scoring.topic import Topic
from audition.tasks.follow_ups import neighbours
from audition.tasks.stage import MINUTE, log, registry, retrying

_SAMPLES_ON_ONE_MACHINE = 16


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def choose_topics(turn: FollowUpLease, names: list[str] | None, fresh: bool) -> list[TopicSettings]:
    """Refuses a topic that cannot be scored before anything is dropped or asked."""
    topics = EvaluationSettings.current().chosen(names, has_endpoint=has_endpoint())
    for topic in topics:
        current_judge(Topic.of(topic))
    if fresh:
        registry().replies.forget(turn, [topic.name for topic in topics])
    return topics


# A retry carries on from the replies and verdicts that are saved.
@task(
    **retrying(3),
    cache_policy=NO_CACHE,
    timeout_seconds=6 * 60 * MINUTE,
    task_run_name="score-{chosen.name}",
)
def score_topic(turn: FollowUpLease, chosen: TopicSettings, samples: int | None) -> Score:
    registry().follow_ups.check(turn)
    settings, topic = EvaluationSettings.current(), Topic.of(chosen)
    usual = _SAMPLES_ON_ONE_MACHINE if current_services().shares_one_machine else None
    plan = Plan(samples or settings.samples or usual, settings.interval_width, settings.concurrency)
    endpoint = registry().records.get(turn.submission_id).serving_endpoint()
    with ServiceCaller(endpoint, turn.submission_id) as service, neighbours(turn) as others:
        judge = current_judge(topic)
        evaluator = Evaluator(registry(), turn, service, topic, judge, plan, others.wait_for_quiet)
        score, why = evaluator.run()
    log(turn.ticket, turn.flow, f"{topic.name}: {score.summary()}. It ended as {why}.")
    return score


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def check_floors(names: list[str] | None) -> None:
    EvaluationSettings.current().check_floors(names, has_endpoint=has_endpoint())


@contextmanager
def putting_off_judges_errors(errors: list[AuditionError]) -> Iterator[None]:
    """The next topic may have another judge."""
    try:
        yield
    except AuditionError as error:
        if not error.code.startswith("judge_"):
            raise
        errors.append(error)


def shortfall(topic: TopicSettings, score: Score) -> str | None:
    """Why the model must go, if it must. Verdicts that cannot be read decide nothing."""
    if topic.floor is None or passes(score, topic.floor):
        return None
    if score.bounds()[1] >= topic.floor:
        raise unreadable(topic.name, score, f"They would decide its floor of {topic.floor:g}.")
    return f"{topic.name} is under its floor of {topic.floor:g}: {score.summary()}"
