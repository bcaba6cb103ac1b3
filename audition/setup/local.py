"""The blocks and deployments that the embedded runner provisions as it starts."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.flows import load_flow_from_entrypoint
from prefect.schedules import Interval
from prefect.types.entrypoint import EntrypointType

from audition.base.declarations import declarations
from audition.blocks import BLOCK_TYPES, EndpointJudge
from audition.blocks.settings import DEFAULT, is_saved


def declared_deployments() -> list[RunnerDeployment]:
    return [
        RunnerDeployment.from_flow(
            load_flow_from_entrypoint(entry["entrypoint"], use_placeholder_flow=False),
            name=entry["name"],
            concurrency_limit=_limit(entry),
            schedules=[Interval(s["interval"], slug=s["slug"]) for s in entry.get("schedules", ())],
            tags=entry.get("tags"),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for entry in declarations()["deployments"]
    ]


def _limit(entry: Mapping[str, Any]) -> ConcurrencyLimitConfig | None:
    definitions, on_cluster = declarations()["definitions"], entry.get("concurrency_limit", {})
    limit = definitions["embedded_limits"].get(entry["name"], on_cluster.get("limit"))
    return ConcurrencyLimitConfig(limit=limit, **definitions["slots"]) if limit else None


def with_saved_schedules(deployment: RunnerDeployment) -> RunnerDeployment:
    """Give the deployment its saved schedules, so that an operator's change survives a restart."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        saved = client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}")
        if saved.schedules:
            deployment.paused = saved.paused
            deployment.schedules = [
                DeploymentScheduleCreate(
                    schedule=each.schedule,
                    active=each.active,
                    slug=each.slug,
                    parameters=each.parameters,
                )
                for each in saved.schedules
            ]
    return deployment


def save_default_blocks() -> None:
    """Save each block that is missing, so that the UI has all of them to edit."""
    EndpointJudge.register_type_and_schema()
    for kind in BLOCK_TYPES:
        kind.register_type_and_schema()
        if not is_saved(kind.get_block_type_slug()):
            kind().save(DEFAULT)
