"""Runs `reconcile` on request, and waits for what it has started."""

from audition.errors import TransientError
from audition.home import Home
from audition.reconciling.plan import plan
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import survey
from audition.records.upkeep import Reconciliation
from audition.registry import Registry
from audition.runtime import LocalJobs, LocalRuntime
from audition.stack.control import Stack
from audition.stack.waiting import Waiter
from audition.storage import FolderStore

FLOW = "reconcile"

_DEFAULTS_USED = (
    "No Prefect server is running, so this is by the default blocks, and takes every run to be "
    "over. After `audition up` it is by the saved ones."
)


def reconcile(
    home: Home, stack: Stack, registry: Registry, *, dry_run: bool, wait: bool
) -> Reconciliation:
    if dry_run and (not stack.api() or stack.has_lost_its_runner()):
        return _rehearse(home, registry)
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


def _rehearse(home: Home, registry: Registry) -> Reconciliation:
    """In this process, since a dry run starts no stack."""
    if registry.database.revision() is None:
        return Reconciliation(actions=[], dry_run=True, notes=["There is no registry yet."])
    if namespace := registry.facts.get("namespace"):
        raise TransientError(
            "prefect_unavailable",
            f"This is the registry of a cluster (namespace {namespace}), whose flows must look.",
            "Set PREFECT_API_URL to the cluster's.",
        )
    registry.database.prepare()
    policy, store = Reconciling(), FolderStore(home.folder("artifacts"))
    parts = (LocalRuntime(home), LocalJobs(home), store, home.folder("scratch"))
    planned = plan(survey(registry, policy, *parts, lambda ids, names: ()), policy)
    return planned.model_copy(update={"dry_run": True, "notes": [*planned.notes, _DEFAULTS_USED]})
