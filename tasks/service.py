"""Renders, creates, waits for, stops and deletes a service."""

from collections.abc import Callable
from functools import partial

import yaml
from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import SupersededError
from audition.base.hashing import secret_digest
from audition.base.naming import ServiceId, service_name
from audition.blocks import DeployPolicy, current_services, current_storage
from audition.registry import Ticket
from audition.runtime.caller import ServiceCaller
from audition.runtime.lifecycle import await_ready, remove, services_of
from audition.serving.spec import ServiceSpec
from audition.submission.policy import MAX_READY_SECONDS
from audition.tasks.report import publish_text
from audition.tasks.stage import MINUTE, StageContext, registry, retrying, stage


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def render_service(ticket: Ticket) -> ServiceSpec:
    with stage(ticket, "render_service"):
        spec, name = service_spec(ticket.service()), ticket.submission_id
        rendered = yaml.safe_dump(current_services().runtime().render(spec), sort_keys=False)
        publish_text(rendered, f"{service_name(name)}-service", f"The service of `{name}`.")
        return spec


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def create_service(ticket: Ticket, spec: ServiceSpec) -> str:
    with stage(ticket, "create_service") as current:
        registry().submissions.check(ticket)
        endpoint = start_service(spec)
        current.log(f"Started a service at {endpoint.rpartition('/')[0]}.")
        return endpoint


# The retries are for the registry and Prefect. A service that has died stays dead.
@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MAX_READY_SECONDS + MINUTE)
def wait_until_ready(ticket: Ticket, endpoint: str) -> None:
    with stage(ticket, "wait_until_ready") as current:
        check = partial(registry().submissions.check, ticket)
        await_service(current, ticket.service(), endpoint, check)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def stop_service(ticket: Ticket) -> None:
    with stage(ticket, "stop_service") as current:
        stopped = remove_services(ticket, keep_trace=True)
        current.log("Stopped the service." if stopped else "There is no service to stop.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def delete_service(ticket: Ticket) -> None:
    with stage(ticket, "delete_service") as current:
        removed = remove_services(ticket)
        current.log("Removed the service." if removed else "There is no service to remove.")


def start_service(spec: ServiceSpec) -> str:
    """Create the service. Returns its endpoint: its address, followed by its secret."""
    address = current_services().runtime().create(spec)
    return f"{address}/{_secret(spec.id)}"


def service_spec(service: ServiceId) -> ServiceSpec:
    record = registry().records.get(service.submission_id)
    if record.artifact_uri is None:
        raise SupersededError.of(f"The artifact of {service.submission_id}")
    return ServiceSpec(
        id=service,
        installation=registry().facts.label(),
        secret_digest=secret_digest(_secret(service)),
        model_uri=record.artifact_uri,
        reward_uri=record.reward_artifact_uri,
        store=current_storage().address(),
        stored_bytes=registry().submissions.footprint(service.submission_id).stored_bytes,
        placement=record.placement,
        formatter=record.submission.formatter,
        reward_formatter=record.submission.reward_formatter,
        generation_params=record.submission.generation_params,
        **current_services().spec_fields(),
    )


def await_service(
    current: StageContext, service: ServiceId, endpoint: str, check_wanted: Callable[[], None]
) -> None:
    with ServiceCaller(endpoint, service.submission_id) as caller:
        await_ready(
            current_services().runtime(),
            service,
            caller.is_ready,
            seconds=DeployPolicy.current().ready_deadline_seconds,
            warn=current.warn,
            check_wanted=check_wanted,
        )


def remove_services(ticket: Ticket, *, keep_trace: bool = False) -> int:
    """Remove the submission's services up to this epoch. Returns the number removed."""
    runtime = current_services().runtime()
    return remove(registry(), runtime, *services_of(ticket), keep_trace=keep_trace)


def _secret(service: ServiceId) -> str:
    return registry().facts.service_secret(service.submission_id, service.purpose)
