"""Gives a submission its service, waits for that, and gives it up again."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import yaml
from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import PermanentError, SupersededError
from audition.base.naming import Purpose, dns_label
from audition.blocks import DeployPolicy, LocalServices, current_services, current_storage
from audition.blocks.stores import location_of, variants_place
from audition.records import Record
from audition.registry import Ticket
from audition.registry.sharing import NewService
from audition.runtime.caller import ServiceCaller
from audition.runtime.lifecycle import Lifecycle, await_ready
from audition.runtime.needs import service_for
from audition.submission.policy import MAX_READY_SECONDS
from audition.tasks.report import publish_text
from audition.tasks.stage import MINUTE, StageContext, registry, retrying, stage


@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def warm_up() -> None:
    """Have this machine do a service's imports while the model is checked and converted."""
    services = current_services()
    if isinstance(services, LocalServices):
        services.runtime().warm_up()


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def render_service(ticket: Ticket) -> None:
    with stage(ticket, "render_service"):
        services, name = lifecycle(), ticket.submission_id
        spec = services.spec(registry().sharing.service_of(ticket))
        rendered = yaml.safe_dump(services.runtime.render(spec), sort_keys=False)
        publish_text(rendered, f"{dns_label(name)}-service", f"The service of `{name}`.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def create_service(ticket: Ticket) -> str:
    with stage(ticket, "create_service") as current:
        service = registry().sharing.service_of(ticket)
        current.cached = service.state == "running"
        endpoint = lifecycle().start_for(ticket, "chat")
        verb = "Joined" if service.is_created else "Started"
        current.log(f"{verb} the service {service.name} at {endpoint.rpartition('/')[0]}.")
        return endpoint


# The retries are for the registry and Prefect. A service that has died stays dead.
@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MAX_READY_SECONDS + MINUTE)
def wait_until_ready(ticket: Ticket, endpoint: str) -> None:
    with stage(ticket, "wait_until_ready") as current:
        await_service(current, "chat", endpoint, partial(registry().submissions.check, ticket))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def stop_service(ticket: Ticket) -> None:
    with stage(ticket, "stop_service") as current:
        current.log(_release(ticket))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def delete_service(ticket: Ticket) -> None:
    with stage(ticket, "delete_service") as current:
        current.log(_release(ticket))


def lifecycle() -> Lifecycle:
    place = partial(variants_place, label=registry().facts.label())
    return Lifecycle(registry(), current_services().runtime(), place)


def join_service(ticket: Ticket, purpose: Purpose) -> None:
    """Refer to the service that today's settings call for, and give up any other."""
    record = registry().records.get(ticket.submission_id)
    registry().sharing.join(ticket, _needed_by(record, purpose))
    lifecycle().finish_leaving(ticket.submission_id)


def has_outgrown_its_service(submission_id: str) -> bool:
    """Whether a redeploy would give it another service."""
    record = registry().records.get(submission_id)
    with suppress(PermanentError):
        return not record.service or _needed_by(record, "chat").name != record.service.id
    return True


def _needed_by(record: Record, purpose: Purpose) -> NewService:
    services, storage = current_services(), current_storage()
    if record.artifact_uri is None:
        raise SupersededError.of(f"The artifact of {record.submission_id}")
    gpus = record.placement.gpu_count if record.placement else 0
    return service_for(
        registry(),
        record,
        purpose,
        options={"store": storage.address(), **services.spec_fields()},
        process=services.process_settings(record.placement),
        store=location_of(storage),
        gpus=services.gpus_held(record.placement) if purpose == "chat" else gpus,
        namespace=services.namespace,
    )


def await_service(
    current: StageContext, purpose: Purpose, endpoint: str, check_wanted: Callable[[], None]
) -> None:
    service = registry().sharing.service_of(current.ticket, purpose).id
    with ServiceCaller(endpoint, current.ticket.submission_id) as caller:
        await_ready(
            current_services().runtime(),
            service,
            caller.is_ready_or_refuses,
            seconds=DeployPolicy.current().ready_deadline_seconds,
            warn=current.warn,
            check_wanted=check_wanted,
        )
    registry().services.note_ready(service)


def _release(ticket: Ticket) -> str:
    """Give up the submission's services. Returns what has become of them, for its log."""
    had = registry().sharing.services_of(ticket.submission_id)
    if lifecycle().release(ticket):
        return "Stopped the service."
    return f"Left the service {had[0].name}." if had else "There is no service to stop."
