"""Starts the runs that follow a deploy, and gives Audition's own their turn."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

from prefect import get_client, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags

from audition.base.errors import Failure, PermanentError, SupersededError
from audition.blocks import EvaluationSettings, ProfilerSettings
from audition.blocks.current import current_services
from audition.records import FollowUpName, Record, Status
from audition.registry import Ticket
from audition.registry.follow_ups import FollowUpLease
from audition.scoring.quiet import Neighbours
from audition.tasks.stage import (
    MINUTE,
    end_if_told_to,
    explained,
    interruption,
    log,
    registry,
    retrying,
)

FOLLOW_UP_TAG = "audition-follow-up"

_LOST_ITS_SERVICE = ("superseded", "interrupted", "service_unreachable")


@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def trigger_follow_ups(ticket: Ticket) -> None:
    """Each deployment with the tag is run once, with the parameter `submission_id`."""
    record = registry().records.get(ticket.submission_id)
    own = {"evaluate": EvaluationSettings, "profile": ProfilerSettings}
    tagged = DeploymentFilter(tags=DeploymentFilterTags(all_=[FOLLOW_UP_TAG]))
    with get_client(sync_client=True) as client:
        for deployment in client.read_deployments(deployment_filter=tagged):
            name = deployment.name
            if not _is_due(record, name) or (name in own and _is_switched_off(own[name])):
                continue
            run = client.create_flow_run_from_deployment(
                deployment.id,
                parameters={"submission_id": ticket.submission_id},
                name=ticket.submission_id,
                idempotency_key=f"{deployment.id}:{ticket.submission_id}:{ticket.epoch}",
            )
            if name in own:
                flow = cast("FollowUpName", name)
                registry().follow_ups.queue(ticket.submission_id, flow, str(run.id))
            log(ticket, None, f"Started the follow-up {name} as flow run {run.id}.")


def _is_due(record: Record, name: str) -> bool:
    """At a model's first deployment, and at a later one if the run has work left to do."""
    if sum(change.status == Status.DEPLOYED for change in record.history) == 1:
        return True
    if name == "evaluate" and _is_under_a_floor(record):
        return True
    run = record.follow_ups.get(name)
    return bool(run and run.error and run.error.code in _LOST_ITS_SERVICE)


def _is_under_a_floor(record: Record) -> bool:
    """Or a redeploy would undo its deactivation, and hold GPUs for a model that meets nobody."""
    try:
        return not EvaluationSettings.current().admits(record.scores)
    except PermanentError:
        return True


def _is_switched_off(kind: Any) -> bool:
    try:
        return not kind.current().after_deploy
    except PermanentError:  # The run will say what is wrong with its block, where it is seen.
        return False


@contextmanager
def following_up(submission_id: str, flow: FollowUpName) -> Iterator[FollowUpLease]:
    """Record how the run ends. One that has lost its service ends early, and has not failed."""
    with current_services().measuring_alone():
        turn = begin_follow_up(submission_id, flow)
        try:
            registry().follow_ups.check(turn)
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
    """The hook for a run that was cancelled or has crashed."""
    if turn := registry().follow_ups.turn_of_run(str(flow_run.id)):
        _end(turn, interruption(state, f"`{turn.flow}`", f"run `audition {turn.flow}` again"))


def _end(turn: FollowUpLease, failure: Failure | None) -> None:
    if failure:
        level = logging.INFO if failure.code == "superseded" else logging.ERROR
        log(turn.ticket, turn.flow, str(failure.exception()), level)
    registry().follow_ups.end(turn.run_id, failure)


@contextmanager
def neighbours(turn: FollowUpLease) -> Iterator[Neighbours]:
    shared = current_services().shares_one_machine
    with closing(Neighbours(registry(), turn, shared=shared)) as watched:
        yield watched
