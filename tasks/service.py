"""A service's life: rendered, created, waited for, stopped, deleted."""

import textwrap
import time
from collections.abc import Callable

import yaml
from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from audition.base.errors import PermanentError, SupersededError
from audition.base.naming import Purpose, service_name
from audition.blocks import DeployPolicy
from audition.blocks.current import Services, current_services, current_storage
from audition.registry import Ticket
from audition.runtime.caller import ServiceCaller
from audition.serving.spec import ServiceSpec, secret_digest
from audition.submission.policy import MAX_READY_SECONDS
from audition.tasks.stage import MINUTE, StageContext, registry, retrying, stage
from audition.tasks.watch import Watch

_POLL_SECONDS = 0.2
_POLLS_PER_CHECK = 5


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def render_service(ticket: Ticket) -> ServiceSpec:
    with stage(ticket, "render_service"):
        services = current_services()
        spec = service_spec(ticket, services, "chat")
        # Indented, not fenced: a submitter's template could close a fence.
        rendered = yaml.safe_dump(services.runtime().render(spec), sort_keys=False)
        create_markdown_artifact(
            textwrap.indent(rendered, "    "),
            f"{service_name(ticket.submission_id)}-service",
            f"The service of `{ticket.submission_id}`.",
        )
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
        await_service(current, endpoint, "chat", lambda: registry().submissions.check(ticket))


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
    return f"{address}/{registry().facts.service_secret(spec.submission_id, spec.purpose)}"


def service_spec(ticket: Ticket, services: Services, purpose: Purpose) -> ServiceSpec:
    record = registry().records.get(ticket.submission_id)
    if record.artifact_uri is None:
        raise SupersededError.of(f"The artifact of {ticket.submission_id}")
    return ServiceSpec(
        submission_id=ticket.submission_id,
        epoch=ticket.epoch,
        purpose=purpose,
        installation=registry().facts.label(),
        secret_digest=secret_digest(registry().facts.service_secret(ticket.submission_id, purpose)),
        model_uri=record.artifact_uri,
        reward_uri=record.reward_artifact_uri,
        store=current_storage().address(),
        stored_bytes=registry().submissions.footprint(ticket.submission_id).stored_bytes,
        placement=record.placement,
        formatter=record.submission.formatter,
        reward_formatter=record.submission.reward_formatter,
        generation_params=record.submission.generation_params,
        **services.spec_fields(),
    )


def await_service(
    current: StageContext, endpoint: str, purpose: Purpose, check: Callable[[], None]
) -> None:
    """`check` raises once the service is no longer wanted."""
    ticket, runtime = current.ticket, current_services().runtime()
    limit = DeployPolicy.current().ready_deadline_seconds
    watch, deadline = Watch(current.warn), time.monotonic() + limit
    with ServiceCaller(endpoint, ticket.submission_id) as service:
        while time.monotonic() < deadline:
            for _ in range(_POLLS_PER_CHECK):
                if service.is_ready():
                    return
                time.sleep(_POLL_SECONDS)
            failure = watch.look(
                lambda: runtime.trouble(ticket.submission_id, ticket.epoch, purpose)
            )
            check()
            if failure:
                raise failure.exception()
    again = "Redeploy" if purpose == "chat" else "Profile again"
    raise watch.cause() or PermanentError(
        "deadline_exceeded",
        f"The service was not ready within {limit:g} s.",
        f"{again}, or raise ready_deadline_seconds in the policy block.",
    )


def remove_services(
    ticket: Ticket, purpose: Purpose | None = None, *, keep_trace: bool = False
) -> int:
    """Those of this and earlier epochs, and only then their claim on GPUs. Says how many."""
    runtime, own = current_services().runtime(), (ticket.submission_id, ticket.epoch)
    removed = runtime.stop(*own) if keep_trace else runtime.delete(*own, purpose)
    registry().gpus.release(*own, purpose)
    return removed
