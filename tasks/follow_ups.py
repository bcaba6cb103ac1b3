"""Starts the deployments that follow a deploy, without waiting for them."""

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags

from audition.registry import Ticket
from audition.tasks.stage import MINUTE, log, retrying

FOLLOW_UP_TAG = "audition-follow-up"


@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def trigger_follow_ups(ticket: Ticket) -> None:
    """Each deployment with the tag is run once, with the parameter `submission_id`."""
    tagged = DeploymentFilter(tags=DeploymentFilterTags(all_=[FOLLOW_UP_TAG]))
    with get_client(sync_client=True) as client:
        for deployment in client.read_deployments(deployment_filter=tagged):
            run = client.create_flow_run_from_deployment(
                deployment.id,
                parameters={"submission_id": ticket.submission_id},
                name=ticket.submission_id,
                idempotency_key=f"{deployment.id}:{ticket.submission_id}",
            )
            log(ticket, None, f"Started the follow-up {deployment.name} as flow run {run.id}.")
