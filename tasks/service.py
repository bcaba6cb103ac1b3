"""A service's life: rendered, created, waited for, deleted."""

import time

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks import DeployPolicy, LocalServices
from audition.errors import PermanentError, SupersededError
from audition.policy import MAX_READY_SECONDS
from audition.registry import Ticket
from audition.serving.caller import ServiceCaller
from audition.serving.spec import ServiceSpec
from audition.tasks.stage import MINUTE, registry, retrying, stage

_POLL_SECONDS = 0.2


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def render_service(ticket: Ticket) -> ServiceSpec:
    with stage(ticket, "render_service"):
        record, settings = registry().records.get(ticket.submission_id), LocalServices.current()
        if record.artifact_uri is None:
            raise SupersededError.of(f"The artifact of {ticket.submission_id}")
        return ServiceSpec(
            submission_id=ticket.submission_id,
            epoch=ticket.epoch,
            model_uri=record.artifact_uri,
            reward_uri=record.reward_artifact_uri,
            formatter=record.submission.formatter,
            reward_formatter=record.submission.reward_formatter,
            generation_params=record.submission.generation_params,
            max_batch_candidates=settings.max_batch_candidates,
            max_queued_requests=settings.max_queued_requests,
        )


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def create_service(ticket: Ticket, spec: ServiceSpec) -> str:
    with stage(ticket, "create_service") as current:
        registry().submissions.check(ticket)
        runtime = LocalServices.current().runtime()
        runtime.delete(ticket.submission_id, ticket.epoch - 1)
        endpoint = runtime.create(spec)
        current.log(f"Started a service at {endpoint}.")
        return endpoint


# No retries: the wait is a loop already, and a service that has died stays dead.
@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=MAX_READY_SECONDS + MINUTE)
def wait_until_ready(ticket: Ticket, endpoint: str) -> None:
    with (
        stage(ticket, "wait_until_ready"),
        ServiceCaller(endpoint, ticket.submission_id) as service,
    ):
        runtime, limit = (
            LocalServices.current().runtime(),
            DeployPolicy.current().ready_deadline_seconds,
        )
        deadline = time.monotonic() + limit
        while not service.is_ready():
            failure = runtime.failure(ticket.submission_id, ticket.epoch)
            registry().submissions.check(ticket)
            if failure:
                raise failure.exception()
            if time.monotonic() > deadline:
                raise PermanentError(
                    "deadline_exceeded",
                    f"The service was not ready within {limit:g} s.",
                    "Redeploy, or raise ready_deadline_seconds in the policy block.",
                )
            time.sleep(_POLL_SECONDS)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def delete_service(ticket: Ticket) -> None:
    with stage(ticket, "delete_service") as current:
        removed = LocalServices.current().runtime().delete(ticket.submission_id, ticket.epoch)
        current.log("Removed the service." if removed else "There is no service to remove.")
