"""Carries out `reconcile`'s plan. Each repair first checks that its cause still holds."""

import logging
from collections.abc import Callable
from typing import cast
from uuid import UUID

from prefect import get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun
from prefect.deployments import run_deployment
from prefect.states import Cancelled, Crashed

from audition.blocks.current import current_services, current_storage
from audition.reconciling.world import World
from audition.records import Status
from audition.records.upkeep import Reconciliation, Repair, RepairName
from audition.registry import Ticket
from audition.registry.ledger import ACTOR
from audition.storage.folder import remove_folder
from audition.tasks.conversion_run import stop_conversions
from audition.tasks.events import announce_changes
from audition.tasks.finetune_run import clear_interrupted
from audition.tasks.release import delete_builds
from audition.tasks.service import remove_services
from audition.tasks.stage import MINUTE, end_if_told_to, explained, log, registry, retrying
from audition.tasks.survey import Survey


def carry_out_all(survey: Survey) -> Reconciliation:
    """One that fails holds up no other, and the next run plans it again."""
    done, failed = [], []
    for repair in survey.plan.actions:
        try:
            done += [repair] if carry_out(survey, repair) else []
        except Exception as error:
            end_if_told_to()
            failed.append(repair.model_copy(update={"error": explained(error).failure}))
    announce_changes()
    return Reconciliation(actions=done, failed=failed, notes=survey.plan.notes)


@task(
    **retrying(2),
    cache_policy=NO_CACHE,
    timeout_seconds=30 * MINUTE,
    task_run_name="{repair.action}-{repair.target}",
)
def carry_out(survey: Survey, repair: Repair) -> bool:
    """False if things have changed since they were looked at."""
    if done := _REPAIRS[repair.action](survey.world, repair):
        get_run_logger().info("%s %s: %s", repair.action, repair.target, repair.reason)
    return done


def _end_run(world: World, repair: Repair) -> bool:
    seen, run_id = world.runs[repair.target], UUID(repair.target)
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(run_id).state
        if not state or state.timestamp != seen.since:
            return False
        ended = Cancelled if seen.state == "CANCELLING" else Crashed
        client.set_flow_run_state(run_id, ended(message=repair.reason), force=True)
    current_services().jobs().delete(repair.target)
    return True


def _settle(world: World, repair: Repair) -> bool:
    seen, again = world.ledger.entries[repair.target], repair.action != "fail"
    old, run = Ticket(seen.id, seen.epoch), world.runs.get(seen.flow_run_id or "")
    assert repair.error
    if not registry().upkeep.is_unchanged(seen.id, seen) or (run and _has_come_back(world, run.id)):
        return False
    if lines := current_services().runtime().recent_log(seen.id, seen.epoch):
        log(old, ACTOR, f"The service's last lines:\n{lines}")
    log(old, ACTOR, repair.reason, logging.WARNING if again else logging.ERROR)
    if seen.status == Status.PENDING:
        stop_conversions(old)
        registry().journal.close_stages(old)
    if not again:  # Otherwise the next deploy replaces the service, and inherits its GPUs.
        remove_services(old)
    if not (ticket := registry().upkeep.settle(seen, repair.error, again=again)):
        return False
    if again and run and run.deployment == "deploy" and seen.status == Status.PENDING:
        _deploy(ticket, "deploy", follow_ups=run.parameters.get("follow_ups", True))
    elif again:
        _deploy(ticket, "redeploy")
    return True


def _has_come_back(world: World, run_id: str) -> bool:
    """As one does whose pod was deleted: Prefect starts it again, with the same id."""
    if not world.runs[run_id].death:
        return False
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(run_id)).state
    return bool(state and not state.is_final())


def _deploy(ticket: Ticket, flow: str, **parameters: object) -> None:
    run = _start(flow, ticket.submission_id, **parameters)
    registry().submissions.assign(ticket.submission_id, str(run.id))


def _finish_teardown(world: World, repair: Repair) -> bool:
    if unchanged := _is_unchanged(world, repair):
        _start("teardown", repair.target, actor=ACTOR)
    return unchanged


def _start(flow: str, submission_id: str, **parameters: object) -> FlowRun:
    """As a run of its own, which outlasts this one."""
    started = run_deployment(
        f"{flow}/{flow}",
        parameters={"submission_id": submission_id, **parameters},
        flow_run_name=submission_id,
        timeout=0,
        as_subflow=False,
    )
    return cast("FlowRun", started)


def _end_follow_up(world: World, repair: Repair) -> bool:
    if repair.target in world.runs and _has_come_back(world, repair.target):
        return False
    registry().follow_ups.end(repair.target, repair.error)
    return True


def _remove_service(world: World, repair: Repair) -> bool:
    assert repair.epoch is not None
    seen = world.ledger.entries.get(repair.target)
    if not _is_unchanged(world, repair):
        return False
    if seen and seen.status == Status.DEPLOYED and repair.epoch == seen.epoch:
        profile = registry().records.get(seen.id).follow_ups.get("profile")
        if profile and not profile.has_ended:
            return False
    is_inactive = seen is not None and seen.status == Status.INACTIVE
    remove_services(Ticket(repair.target, repair.epoch), repair.purpose, keep_trace=is_inactive)
    return True


def _remove_job(world: World, repair: Repair) -> bool:
    current_services().jobs().delete(repair.target)
    return True


def _remove_training(world: World, repair: Repair) -> bool:
    own = [run for run in world.runs.values() if run.name == repair.target]
    if any(_has_come_back(world, run.id) for run in own):
        return False
    with get_client(sync_client=True) as client:
        last = client.read_flow_run(UUID(max(own, key=lambda run: run.since).id))
    assert last.state
    clear_interrupted(None, last, last.state)
    return True


def _remove_artifact(world: World, repair: Repair) -> bool:
    build = registry().upkeep.build(repair.target.partition("/")[2])
    if build and build.needs_its_files:
        return False
    if build and build.state == "deleting":
        delete_builds([build])
    else:
        current_storage().store().delete(repair.target)
    return True


def _remove_scratch(world: World, repair: Repair) -> bool:
    if (build := registry().upkeep.build(repair.target)) and build.state == "building":
        return False
    remove_folder(current_storage().scratch() / repair.target)
    return True


def _is_unchanged(world: World, repair: Repair) -> bool:
    return registry().upkeep.is_unchanged(repair.target, world.ledger.entries.get(repair.target))


_REPAIRS: dict[RepairName, Callable[[World, Repair], bool]] = {
    "end_run": _end_run,
    "resume": _settle,
    "restart": _settle,
    "fail": _settle,
    "finish_teardown": _finish_teardown,
    "end_follow_up": _end_follow_up,
    "remove_service": _remove_service,
    "remove_job": _remove_job,
    "remove_training": _remove_training,
    "remove_artifact": _remove_artifact,
    "remove_scratch": _remove_scratch,
}
