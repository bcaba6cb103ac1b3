"""The stages of `reconcile`: look at everything, make each repair, and say what was done."""

import time
from dataclasses import replace

from prefect import get_client, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE

from audition.blocks import (
    DeployPolicy,
    ReconcilePolicy,
    RetirementPolicy,
    current_services,
    current_storage,
)
from audition.blocks.results import result_places
from audition.reconciling.expiry import Expiry
from audition.reconciling.plan import plan
from audition.reconciling.repairs import Repairer
from audition.reconciling.world import World, survey
from audition.records.upkeep import Reconciliation, Repair
from audition.tasks.conversion_run import stop_conversions
from audition.tasks.events import announce_changes
from audition.tasks.finetune_run import clear_run
from audition.tasks.release import delete_builds
from audition.tasks.report import publish_document
from audition.tasks.runs import audition_runs, read_run, set_state, start_run
from audition.tasks.service import has_outgrown_its_service, lifecycle
from audition.tasks.stage import MINUTE, explained, log, registry, retrying
from audition.tasks.termination import end_if_told_to


# Not a dataclass: Prefect would walk all of it each time that it is passed to a task.
class PlannedRepairs:
    def __init__(self, world: World, planned: Reconciliation) -> None:
        self.world, self.plan = world, planned


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=20 * MINUTE)
def take_stock() -> PlannedRepairs:
    """Survey everything and plan the repairs. If any part cannot be read, nothing is changed."""
    policy, services, storage = ReconcilePolicy.current(), current_services(), current_storage()
    parts = (services.runtime(), services.jobs(), storage.store(), storage.scratch())
    ready_seconds = DeployPolicy.current().ready_deadline_seconds
    world = survey(registry(), policy, *parts, audition_runs, ready_seconds)
    world = replace(world, outgrown=set(filter(has_outgrown_its_service, world.troubles)))
    return PlannedRepairs(world, _expiry(world).added_to(plan(world, policy)))


def _expiry(world: World) -> Expiry:
    return Expiry(
        world=world,
        policy=ReconcilePolicy.current(),
        registry=registry(),
        store=current_storage().store(),
        chat_hours=lambda: RetirementPolicy.current().retention_hours,
        results=result_places,
    )


def carry_out_all(planned: PlannedRepairs) -> Reconciliation:
    """Make each repair. One that fails holds up no other, and the next run plans it again."""
    done, failed = [], list(planned.plan.failed)
    for repair in planned.plan.actions:
        try:
            if carry_out(planned, repair):
                done.append(repair)
        except Exception as error:
            end_if_told_to()
            failed.append(repair.model_copy(update={"error": explained(error).failure}))
    announce_changes()
    return Reconciliation(actions=done, failed=failed, notes=planned.plan.notes)


@task(
    **retrying(2),
    cache_policy=NO_CACHE,
    timeout_seconds=30 * MINUTE,
    task_run_name="{repair.action}-{repair.target}",
)
def carry_out(planned: PlannedRepairs, repair: Repair) -> bool:
    services, storage = current_services(), current_storage()
    repairer = Repairer(
        world=planned.world,
        registry=registry(),
        lifecycle=lifecycle(),
        jobs=services.jobs(),
        store=storage.store(),
        scratch=storage.scratch(),
        read_run=read_run,
        start_run=start_run,
        end_run=set_state,
        stop_conversions=stop_conversions,
        clear_finetune=clear_run,
        delete_builds=delete_builds,
        expire=lambda kind: _expiry(planned.world).clear(kind),
        log=log,
    )
    if done := repairer.carry_out(repair):
        get_run_logger().info("%s %s: %s", repair.action, repair.target, repair.reason)
    return done


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_reconciliation(outcome: Reconciliation, dry_run: bool) -> None:
    logger = get_run_logger()
    for note in outcome.notes:
        logger.warning("%s", note)
    logger.info("Repairs %s: %d.", "planned" if dry_run else "made", len(outcome.actions))
    if not (dry_run or outcome.failed):
        registry().facts.set("reconciled", str(int(time.time())))
    with get_client(sync_client=True) as client:
        is_awaited = not client.read_flow_run(runtime.flow_run.id).auto_scheduled
    # Something expires at almost every run of a busy installation, and the log has that.
    has_repaired = any(each.action != "expire" for each in outcome.actions)
    if is_awaited or has_repaired or outcome.failed or outcome.notes:
        title = "What a dry run would have repaired." if dry_run else "What was repaired."
        publish_document(outcome.model_copy(update={"dry_run": dry_run}), "reconcile", title)
