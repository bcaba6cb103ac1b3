"""The first and last stages of `reconcile`: look at everything, and say what was done."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import Any
from uuid import UUID

from prefect import get_client, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

from audition.base.declarations import declarations
from audition.blocks import ReconcilePolicy
from audition.blocks.current import current_services, current_storage
from audition.reconciling.plan import plan
from audition.reconciling.world import UNFINISHED, ObservedRun, World, survey
from audition.records.upkeep import Reconciliation
from audition.tasks.report import publish_document
from audition.tasks.stage import MINUTE, registry, retrying

_PAGE = 200


# Not a dataclass: Prefect would walk all of it each time that it is passed to a task.
class Survey:
    def __init__(self, world: World, planned: Reconciliation) -> None:
        self.world, self.plan = world, planned


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=20 * MINUTE)
def take_stock() -> Survey:
    """If any part cannot be read, the run fails here, and nothing is changed."""
    policy, services, storage = ReconcilePolicy.current(), current_services(), current_storage()
    parts = (services.runtime(), services.jobs(), storage.store(), storage.scratch())
    world = survey(registry(), policy, *parts, _read_runs)
    return Survey(world, plan(world, policy))


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def publish_reconciliation(outcome: Reconciliation, dry_run: bool) -> None:
    logger = get_run_logger()
    for note in outcome.notes:
        logger.warning("%s", note)
    logger.info("Repairs %s: %d.", "planned" if dry_run else "made", len(outcome.actions))
    with get_client(sync_client=True) as client:
        is_awaited = not client.read_flow_run(runtime.flow_run.id).auto_scheduled
    if is_awaited or outcome.actions or outcome.failed or outcome.notes:
        title = "What a dry run would have repaired." if dry_run else "What was repaired."
        publish_document(outcome.model_copy(update={"dry_run": dry_run}), "reconcile", title)


def _read_runs(ids: Collection[str], names: Collection[str]) -> list[ObservedRun]:
    with get_client(sync_client=True) as client:
        deployments = _deployments(client)
        ours = {"deployment_id": {"any_": list(deployments)}}
        found = list(_runs(client, state={"type": {"any_": UNFINISHED}}, **ours))
        if names:
            found += _runs(client, name={"any_": list(names)}, **ours)
        # A run that has ended while the pages were read is found here, if anything waits for it.
        if rest := set(ids) - {str(run.id) for run in found}:
            found += _runs(client, id={"any_": list(rest)})
    return [
        ObservedRun(
            str(run.id),
            run.name,
            deployments.get(run.deployment_id) if run.deployment_id else None,
            run.state.type.value,
            run.state.timestamp,
            run.work_pool_name is not None,
            run.parameters,
        )
        for run in found
        if run.state
    ]


def _deployments(client: SyncPrefectClient) -> dict[UUID, str]:
    """Audition's own. The server may have others of the same names."""
    declared = {each["name"]: each["entrypoint"] for each in declarations()["deployments"]}
    named = DeploymentFilter.model_validate({"name": {"any_": list(declared)}})
    found = client.read_deployments(deployment_filter=named)
    return {each.id: each.name for each in found if each.entrypoint == declared[each.name]}


def _runs(client: SyncPrefectClient, **wanted: Any) -> Iterator[FlowRun]:
    query = FlowRunFilter.model_validate(wanted)
    for offset in count(0, _PAGE):
        yield from (
            page := client.read_flow_runs(flow_run_filter=query, limit=_PAGE, offset=offset)
        )
        if len(page) < _PAGE:
            return
