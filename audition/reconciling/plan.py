"""What to repair, as a pure function of the world and the policy."""

from collections.abc import Iterator
from datetime import timedelta

from audition.base.errors import Failure, PermanentError, TransientError
from audition.reconciling.leftovers import leftovers
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import ObservedRun, World
from audition.records import Status
from audition.records.upkeep import Reconciliation, Repair
from audition.registry.ledger import Entry

# A front end registers a submission, and then starts its run.
_START_GRACE = timedelta(seconds=10)

_NEW_REGISTRY = (
    "The registry has no submissions, yet the store has artifacts or services are running, so "
    "nothing is deleted. Check AUDITION_DATABASE_URL, or restore the registry from its backup."
)


def plan(world: World, policy: Reconciling) -> Reconciliation:
    repairs = [*_of_runs(world), *_of_submissions(world, policy), *_of_follow_ups(world)]
    if not world.ledger.entries and (world.stored or world.services):
        return Reconciliation(actions=repairs, notes=[_NEW_REGISTRY])
    return Reconciliation(actions=[*repairs, *leftovers(world, policy)])


def _of_runs(world: World) -> Iterator[Repair]:
    for run in world.runs.values():
        if run.death:
            reason = f"the {run.deployment} run of {run.name} is {run.state}. {run.death.message}"
            yield Repair(action="end_run", target=run.id, reason=reason, error=_ending(run))


def _of_submissions(world: World, policy: Reconciling) -> Iterator[Repair]:
    at_work = {(run.deployment, run.name) for run in world.runs.values() if run.alive}
    retiring = any(deployment == "auto-deactivate" for deployment, _ in _running(world))
    for entry in world.ledger.entries.values():
        if entry.status == Status.DEPLOYED and (trouble := world.troubles.get(entry.id)):
            yield _again_or_fail(entry, trouble, policy)
        elif entry.status == Status.PENDING and entry.flow_run_id:
            if not ((run := world.runs.get(entry.flow_run_id)) and run.alive):
                yield _again_or_fail(entry, _ending(run), policy)
        elif entry.status == Status.PENDING:
            is_new = entry.pending_since and world.now - entry.pending_since < _START_GRACE
            if not (is_new or at_work & {("deploy", entry.id), ("redeploy", entry.id)}):
                yield _again_or_fail(entry, _crashed("No run was started for it."), policy)
        elif entry.status == Status.TEARING_DOWN and not (
            retiring or ("teardown", entry.id) in at_work
        ):
            reason = "it is tearing_down, and no run is at work on it"
            yield Repair(action="finish_teardown", target=entry.id, reason=reason)


def _of_follow_ups(world: World) -> Iterator[Repair]:
    for (submission_id, flow), run_id in world.ledger.follow_ups.items():
        if not ((run := world.runs.get(run_id)) and run.alive):
            failure = _ending(run, f"run `audition {flow}` again")
            reason = f"the {flow} of {submission_id} is unfinished. {failure.message}"
            yield Repair(action="end_follow_up", target=run_id, reason=reason, error=failure)


def _running(world: World) -> set[tuple[str | None, str]]:
    """Without those that are only scheduled, which a flow with a schedule always has."""
    runs = world.runs.values()
    return {(run.deployment, run.name) for run in runs if run.alive and run.state == "RUNNING"}


def _again_or_fail(entry: Entry, failure: Failure, policy: Reconciling) -> Repair:
    is_deployed = entry.status == Status.DEPLOYED
    own = {"target": entry.id, "epoch": entry.epoch}
    if not is_deployed and failure.kind != "transient":
        return Repair(action="fail", reason=failure.message, error=failure, **own)
    if entry.restarts < policy.max_restarts:
        action = "restart" if is_deployed else "resume"
        return Repair(action=action, reason=failure.message, error=failure, **own)
    message = f"{failure.message} It had been started again {entry.restarts} times."
    last = PermanentError(failure.code, message, failure.fix).failure
    return Repair(action="fail", reason=message, error=last, **own)


def _ending(run: ObservedRun | None, remedy: str = "redeploy") -> Failure:
    if run is None:
        return _crashed("Its flow run was deleted.", remedy)
    if run.state in ("CANCELLING", "CANCELLED"):
        fix = f"To start again, {remedy}."
        return PermanentError("cancelled", "Its flow run was cancelled.", fix).failure
    return run.death or _crashed(f"Its flow run ended as {run.state} without a result.", remedy)


def _crashed(message: str, remedy: str = "redeploy") -> Failure:
    fix = f"Read its run's log in the Prefect UI, then {remedy}."
    return TransientError("run_crashed", message, fix).failure
