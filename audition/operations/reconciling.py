"""Runs `reconcile` on request, and waits for what it has started."""

from audition.base.home import Home
from audition.embedded.control import Stack
from audition.operations.saved_blocks import SavedBlocks
from audition.operations.waiting import Waiter
from audition.reconciling.plan import plan
from audition.reconciling.policy import RECONCILE_BLOCK, Reconciling
from audition.reconciling.world import survey
from audition.records.upkeep import Reconciliation
from audition.registry import Registry
from audition.runtime import LocalJobs, LocalRuntime

FLOW = "reconcile"

_STACK_IS_DOWN = "The stack is down, so every run is taken to be over."


def reconcile(
    home: Home, stack: Stack, registry: Registry, *, dry_run: bool, wait: bool
) -> Reconciliation:
    if dry_run and (not stack.api() or stack.has_lost_its_runner()):
        return _rehearse(home, stack, registry)
    api, waiter = stack.start(reconcile=False), Waiter(stack, registry, None)
    run_id = api.start_run(FLOW, "on request", {"dry_run": dry_run})
    state = waiter.until_finished(FLOW, run_id)
    outcome = Reconciliation.model_validate_json(api.require_document(run_id, FLOW, state))
    return _followed(outcome, waiter) if wait and not dry_run else outcome


def _followed(outcome: Reconciliation, waiter: Waiter) -> Reconciliation:
    """A repair whose deploy has failed is listed as failed too."""
    failed = list(outcome.failed)
    for repair in outcome.actions:
        if repair.action == "finish_teardown":
            waiter.until_torn_down(repair.target)
        elif repair.action in ("resume", "restart") and (
            error := waiter.until_settled(repair.target, None).error
        ):
            failed.append(repair.model_copy(update={"error": error}))
    return outcome.model_copy(update={"failed": failed})


def _rehearse(home: Home, stack: Stack, registry: Registry) -> Reconciliation:
    """In this process, since a dry run starts no stack."""
    if registry.database.revision() is None:
        return Reconciliation(actions=[], dry_run=True, notes=["There is no registry yet."])
    stack.refuse_a_clusters_registry()
    registry.database.prepare()
    with stack.reading_blocks() as api:
        blocks = SavedBlocks(home, api)
        policy = blocks.settings(Reconciling, RECONCILE_BLOCK)
        parts = (LocalRuntime(home), LocalJobs(home), blocks.store(), blocks.scratch())
    planned = plan(survey(registry, policy, *parts, lambda ids, names: ()), policy)
    return planned.model_copy(update={"dry_run": True, "notes": [*planned.notes, _STACK_IS_DOWN]})
