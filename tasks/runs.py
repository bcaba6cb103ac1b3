"""The one place where a flow starts, reads and ends other flow runs."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import Any, cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import FlowRun, State, StateType
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments import run_deployment

from audition.base.declarations import declarations
from audition.reconciling.world import UNFINISHED, ObservedRun

_PAGE = 200


def start_run(
    deployment: str | UUID,
    name: str,
    parameters: Mapping[str, Any],
    *,
    as_subflow: bool = False,
    **options: Any,
) -> str:
    """Start a run and return its id, without waiting. Prefect cancels a subflow with its parent."""
    started = run_deployment(
        deployment,
        parameters=dict(parameters),
        flow_run_name=name,
        timeout=0,
        as_subflow=as_subflow,
        **options,
    )
    return str(cast("FlowRun", started).id)


def read_run(run_id: str) -> ObservedRun:
    with get_client(sync_client=True) as client:
        return _observed(client.read_flow_run(UUID(run_id)))


def set_state(run_id: str, state: str, message: str | None = None) -> None:
    """Move a run to this state. A final state is forced, since no process is left to reach it."""
    new: State[Any] = State(type=StateType(state), message=message)
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(UUID(run_id), new, force=new.is_final())


def runs_tagged(tag: str) -> list[ObservedRun]:
    return list(map(_observed, _runs(tags={"all_": [tag]})))


def audition_runs(ids: Collection[str], names: Collection[str]) -> list[ObservedRun]:
    """Return the unfinished runs of Audition's deployments, and any with these ids or names."""
    declared = {each["name"]: each["entrypoint"] for each in declarations()["deployments"]}
    named = find_deployments(name={"any_": list(declared)})
    # The server may have other deployments of the same names.
    deployments: dict[UUID | None, str] = {
        each.id: each.name for each in named if each.entrypoint == declared[each.name]
    }
    ours = {"deployment_id": {"any_": list(deployments)}}
    found = list(_runs(state={"type": {"any_": UNFINISHED}}, **ours))
    if names:
        found += _runs(name={"any_": list(names)}, **ours)
    # A run that has ended while the pages were read is found here, if anything waits for it.
    if rest := set(ids) - {str(run.id) for run in found}:
        found += _runs(id={"any_": list(rest)})
    return [_observed(run, deployments.get(run.deployment_id)) for run in found]


def find_deployments(**wanted: Any) -> list[DeploymentResponse]:
    with get_client(sync_client=True) as client:
        return client.read_deployments(deployment_filter=DeploymentFilter.model_validate(wanted))


def _runs(**wanted: Any) -> Iterator[FlowRun]:
    query = FlowRunFilter.model_validate(wanted)
    for offset in count(0, _PAGE):
        with get_client(sync_client=True) as client:
            page = client.read_flow_runs(flow_run_filter=query, limit=_PAGE, offset=offset)
        yield from (run for run in page if run.state)
        if len(page) < _PAGE:
            return


def _observed(run: FlowRun, deployment: str | None = None) -> ObservedRun:
    assert run.state
    return ObservedRun(
        str(run.id),
        run.name,
        deployment,
        run.state.type.value,
        run.state.timestamp,
        run.work_pool_name is not None,
        run.parameters,
        run.state.message or "",
    )
