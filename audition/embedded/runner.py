"""Serves the deployments of prefect.yaml on this machine: `python -m audition.embedded.runner`."""

import argparse
import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import StateType
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.runner import Runner
from prefect.schedules import Interval
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from audition.base.declarations import declarations
from audition.base.redaction import redact_logs
from audition.blocks import BLOCK_TYPES, EndpointJudge
from audition.blocks.settings import DEFAULT
from audition.embedded.forking import fork_flow_runs

POLL_SECONDS = 0.5


def declared_deployments() -> list[RunnerDeployment]:
    declared = declarations()
    limits = declared["definitions"]["embedded_limits"]
    return [
        RunnerDeployment.from_flow(
            load_flow_from_entrypoint(entry["entrypoint"], use_placeholder_flow=False),
            name=entry["name"],
            concurrency_limit=limits.get(entry["name"], entry.get("concurrency_limit")),
            schedules=[Interval(s["interval"], slug=s["slug"]) for s in entry.get("schedules", ())],
            tags=entry.get("tags"),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for entry in declared["deployments"]
    ]


def as_last_scheduled(deployment: RunnerDeployment) -> RunnerDeployment:
    """A schedule that the operator has paused or changed stays so when the runner starts again."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        saved = client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}")
        if saved.schedules:
            deployment.paused = saved.paused
            deployment.schedules = [
                DeploymentScheduleCreate(schedule=each.schedule, active=each.active, slug=each.slug)
                for each in saved.schedules
            ]
    return deployment


def save_default_blocks() -> None:
    """So that the UI has each of them to edit. A block that exists is left as it is."""
    EndpointJudge.register_type_and_schema()
    for kind in BLOCK_TYPES:
        kind.register_type_and_schema()
        if kind.saved() is None:
            kind().save(DEFAULT)


def crash_leftover_runs(deployments: list[UUID]) -> None:
    """Runs that were under way when the machine went down. They still hold concurrency slots."""
    under_way = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": deployments}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": under_way}}}),
        ):
            client.set_flow_run_state(run.id, Crashed(message="The stack stopped."), force=True)


def drop_missed_runs(deployments: list[UUID]) -> None:
    """Scheduled for while the stack was down. They would all start at once, to do the same."""
    missed = {
        "deployment_id": {"any_": deployments},
        "state": {"type": {"any_": [StateType.SCHEDULED]}},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(missed)):
            if run.auto_scheduled:
                client.delete_flow_run(run.id)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--ready-file", type=Path, required=True)
    parser.add_argument("--cold", action="store_true", help="no run of this home is still alive")
    arguments = parser.parse_args()

    redact_logs()
    save_default_blocks()
    deployments = list(map(as_last_scheduled, declared_deployments()))
    fork_flow_runs()
    # No limit of its own: the deployments have theirs.
    runner = Runner("audition", query_seconds=POLL_SECONDS, limit=None, pause_on_shutdown=False)

    async def serve() -> None:
        ids = [await runner.aadd_deployment(deployment) for deployment in deployments]
        if arguments.cold:
            await asyncio.to_thread(crash_leftover_runs, ids)
        await asyncio.to_thread(drop_missed_runs, ids)
        arguments.ready_file.touch()
        await runner.start()

    asyncio.run(serve())


if __name__ == "__main__":
    main()
