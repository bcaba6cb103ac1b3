"""Starts the runs that follow a deploy, and records how Audition's own begin and end."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, cast, get_args

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State

from audition.base.errors import Failure, SupersededError
from audition.blocks import EvaluationSettings, ProfilerSettings, current_services
from audition.reconciling.endings import follow_up_remedy, run_failure
from audition.records import FollowUpName
from audition.registry import Ticket
from audition.registry.follow_ups import FollowUpLease
from audition.registry.timeline import follow_up_stage
from audition.scoring.follow_ups import is_due
from audition.scoring.quiet import Neighbours
from audition.tasks.heartbeat import beating
from audition.tasks.runs import find_deployments, start_run
from audition.tasks.stage import MINUTE, explained, log, registry, retrying
from audition.tasks.termination import end_if_told_to

FOLLOW_UP_TAG = "audition-follow-up"


@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def trigger_follow_ups(ticket: Ticket) -> None:
    """Start each deployment that has the tag and is due, with the parameter `submission_id`."""
    submission_id = ticket.submission_id
    record = registry().records.get(submission_id)
    for deployment in find_deployments(tags={"all_": [FOLLOW_UP_TAG]}):
        name = deployment.name
        if not is_due(record, name, EvaluationSettings.current, ProfilerSettings.current):
            continue
        key = f"{deployment.id}:{submission_id}:{ticket.epoch}"
        parameters = {"submission_id": submission_id}
        run_id = start_run(deployment.id, submission_id, parameters, idempotency_key=key)
        if name in get_args(FollowUpName):
            registry().follow_ups.queue(submission_id, cast("FollowUpName", name), run_id)
        log(ticket, None, f"Started the follow-up {name} as flow run {run_id}.")


@contextmanager
def following_up(submission_id: str, flow: FollowUpName) -> Iterator[FollowUpLease]:
    """Record how the run ends. One that has lost its service ends early, and has not failed."""
    with current_services().measuring_alone():
        turn = begin_follow_up(submission_id, flow)
        try:
            registry().follow_ups.check(turn)
            with beating(registry().journal, turn.ticket, follow_up_stage(flow, turn.run_id)):
                yield turn
        except Exception as cause:
            end_if_told_to()
            end_follow_up(turn, explained(cause).failure)
            if not isinstance(cause, SupersededError):
                raise
        else:
            end_follow_up(turn, None)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def begin_follow_up(submission_id: str, flow: FollowUpName) -> FollowUpLease:
    return registry().follow_ups.begin(submission_id, flow, str(runtime.flow_run.id))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def end_follow_up(turn: FollowUpLease, failure: Failure | None) -> None:
    _end(turn, failure)


def end_interrupted(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Record the end of a run that was cancelled or has crashed. Prefect calls this as a hook."""
    if turn := registry().follow_ups.turn_of_run(str(flow_run.id)):
        _end(turn, run_failure(state.type.value, state.message, follow_up_remedy(turn.flow)))


def _end(turn: FollowUpLease, failure: Failure | None) -> None:
    if failure:
        level = logging.INFO if failure.code == "superseded" else logging.ERROR
        log(turn.ticket, turn.flow, str(failure.exception()), level)
    registry().follow_ups.end(turn.run_id, failure)


@contextmanager
def neighbours(turn: FollowUpLease) -> Iterator[Neighbours]:
    shared = not current_services().on_cluster
    with closing(Neighbours(registry(), turn, shared=shared)) as watched:
        yield watched
