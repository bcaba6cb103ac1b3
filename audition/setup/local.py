"""The blocks and deployments that the embedded runner provisions as it starts."""

from contextlib import suppress

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.schedules import Interval
from prefect.types.entrypoint import EntrypointType

from audition.base.declarations import declarations
from audition.blocks import BLOCK_TYPES, EndpointJudge
from audition.blocks.settings import DEFAULT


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


def with_saved_schedules(deployment: RunnerDeployment) -> RunnerDeployment:
    """Give the deployment its saved schedules, so that an operator's change survives a restart."""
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
    """Save each block that is missing, so that the UI has all of them to edit."""
    EndpointJudge.register_type_and_schema()
    for kind in BLOCK_TYPES:
        kind.register_type_and_schema()
        if kind.saved() is None:
            kind().save(DEFAULT)
