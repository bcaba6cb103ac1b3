"""Decides what to repair, as a pure function of the world and the policy."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import assert_never

from audition.base.errors import Failure, PermanentError
from audition.reconciling.endings import crash, follow_up_remedy, run_failure
from audition.reconciling.leftovers import leftovers
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import ObservedRun, World
from audition.records import Status
from audition.records.upkeep import Reconciliation, Repair
from audition.registry.ledger import STACK_STOPPED, Entry

# A front end registers a submission, and then starts its run.
_START_GRACE = timedelta(seconds=10)

_NEW_REGISTRY = (
    "The registry has no submissions, yet the store has artifacts or services are running, so "
    "nothing is deleted. Check AUDITION_DATABASE_URL, or restore the registry from its backup."
)


def plan(world: World, policy: Reconciling) -> Reconciliation:
    repairs = [
        *_of_runs(world),
        *_of_services(world, policy),
        *_of_submissions(world, policy),
        *_of_follow_ups(world),
    ]
    if not world.ledger.entries and (world.stored or world.services):
        return Reconciliation(actions=repairs, notes=[_NEW_REGISTRY])
    return Reconciliation(actions=[*repairs, *leftovers(world, policy)])


def _of_runs(world: World) -> Iterator[Repair]:
    for run in world.runs.values():
        if run.death:
            reason = f"the {run.deployment} run of {run.name} is {run.state}. {run.death.message}"
            yield Repair(action="end_run", target=run.id, reason=reason, error=_ending(run))


def _of_services(world: World, policy: Reconciling) -> Iterator[Repair]:
    """Redeploy one submission of each dead service, which starts it again for all of them.

    If it never became ready, or the settings have changed, each is redeployed. So each gets another
    service, or is failed with the cause.
    """
    entries, service_of = world.ledger.entries, world.ledger.service_of()
    by_service = defaultdict(list)
    for name in world.troubles:
        by_service[service_of[name].name if name in service_of else name].append(entries[name])
    for users in by_service.values():
        first = max(users, key=lambda entry: entry.restarts)
        service = service_of.get(first.id)
        repair = _again_or_fail(first, world.troubles[first.id], policy)
        repair = repair.model_copy(update={"service": service and service.name})
        can_come_back = service and service.ready_at and first.id not in world.outgrown
        if repair.action == "restart" and can_come_back:
            users = [first]
        yield from (repair.model_copy(update={"target": e.id, "epoch": e.epoch}) for e in users)


def _of_submissions(world: World, policy: Reconciling) -> Iterator[Repair]:
    alive = [run for run in world.runs.values() if run.alive]
    at_work = {(run.deployment, run.name) for run in alive}
    # A flow with a schedule always has runs that are only scheduled, and those do not count.
    retiring = any((run.deployment, run.state) == ("auto-deactivate", "RUNNING") for run in alive)
    for entry in world.ledger.entries.values():
        match entry.status:
            case Status.PENDING if entry.flow_run_id:
                run = world.runs.get(entry.flow_run_id)
                if not (run and run.alive):
                    yield _again_or_fail(entry, _ending(run), policy)
            case Status.PENDING:
                is_new = entry.pending_since and world.now - entry.pending_since < _START_GRACE
                if not (is_new or at_work & {("deploy", entry.id), ("redeploy", entry.id)}):
                    yield _again_or_fail(entry, crash("No run was started for it."), policy)
            case Status.TEARING_DOWN:
                if not (retiring or ("teardown", entry.id) in at_work):
                    reason = "it is tearing_down, and no run is at work on it"
                    yield Repair(action="finish_teardown", target=entry.id, reason=reason)
            case Status.DEPLOYED | Status.INACTIVE | Status.FAILED | Status.TORNDOWN:
                pass
            case _:
                assert_never(entry.status)


def _of_follow_ups(world: World) -> Iterator[Repair]:
    for (submission_id, flow), run_id in world.ledger.follow_ups.items():
        run = world.runs.get(run_id)
        if not (run and run.alive):
            failure = _ending(run, follow_up_remedy(flow))
            reason = f"the {flow} of {submission_id} is unfinished. {failure.message}"
            yield Repair(action="end_follow_up", target=run_id, reason=reason, error=failure)


def _again_or_fail(entry: Entry, failure: Failure, policy: Reconciling) -> Repair:
    is_deployed = entry.status == Status.DEPLOYED
    own = {"target": entry.id, "epoch": entry.epoch}
    if not is_deployed and failure.kind != "transient":
        return Repair(action="fail", reason=failure.message, error=failure, **own)
    if entry.restarts < policy.max_restarts or failure.code == STACK_STOPPED:
        action = "restart" if is_deployed else "resume"
        return Repair(action=action, reason=failure.message, error=failure, **own)
    message = f"{failure.message} It had been started again {entry.restarts} times."
    last = PermanentError(failure.code, message, failure.fix).failure
    return Repair(action="fail", reason=message, error=last, **own)


def _ending(run: ObservedRun | None, remedy: str = "redeploy") -> Failure:
    if run is None:
        return crash("Its flow run was deleted.", remedy)
    if run.death and run.state != "CANCELLING":
        return run.death
    return run_failure(run.state, remedy=remedy)
