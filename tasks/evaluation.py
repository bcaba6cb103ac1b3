"""Scores a deployed model, topic by topic."""

import logging
from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.polling import wait_until
from audition.blocks import EvaluationSettings, current_services
from audition.blocks.judges import current_judge, has_endpoint
from audition.checkpoint.reading.rate_limits import Patience
from audition.records import Score
from audition.registry.follow_ups import FollowUpLease
from audition.runtime.caller import ServiceCaller
from audition.scoring.evaluation import Evaluator
from audition.scoring.follow_ups import evaluation_plan
from audition.scoring.settings import TopicSettings
from audition.scoring.topic import Topic
from audition.tasks.follow_ups import neighbours
from audition.tasks.stage import MINUTE, log, registry, retrying


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def choose_topics(turn: FollowUpLease, names: list[str] | None, fresh: bool) -> list[TopicSettings]:
    """Choose the topics. One that cannot be scored is refused before any reply is dropped."""
    topics = EvaluationSettings.current().chosen(names, has_endpoint=has_endpoint())
    for topic in topics:
        current_judge(Topic.of(topic))
    if fresh:
        registry().replies.forget(turn, [topic.name for topic in topics])
    return topics


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=24 * 60 * MINUTE)
def wait_until_awake(turn: FollowUpLease) -> None:
    """Wait for a parked service. One whose model is being scored is woken, and keeps its slot."""

    def is_awake() -> bool:
        registry().follow_ups.check(turn)
        return not registry().records.get(turn.submission_id).is_asleep

    if not is_awake():
        registry().follow_ups.report(turn, "waiting for its service to wake")
        wait_until(is_awake, every=1)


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
    plan = evaluation_plan(settings, samples, on_cluster=current_services().on_cluster)
    endpoint = registry().records.get(turn.submission_id).require_endpoint()
    with ServiceCaller(endpoint, turn.submission_id) as service, neighbours(turn) as others:
        warn = partial(log, turn.ticket, turn.flow, level=logging.WARNING)
        patience = Patience.saying(warn, partial(registry().follow_ups.check, turn))
        judge = current_judge(topic, patience)
        evaluator = Evaluator(registry(), turn, service, topic, judge, plan, others.wait_for_quiet)
        score, why = evaluator.run()
    log(turn.ticket, turn.flow, f"{topic.name}: {score.summary()}. It ended as {why}.")
    return score


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def check_floors(names: list[str] | None) -> None:
    EvaluationSettings.current().check_floors(names, has_endpoint=has_endpoint())
