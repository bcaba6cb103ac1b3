"""Finds the services that are not as the registry has them."""

from collections.abc import Collection
from contextlib import suppress

from pydantic import ValidationError

from audition.base.errors import Failure, TransientError
from audition.records import Status
from audition.registry.ledger import Ledger
from audition.registry.services import KnownService
from audition.registry.tables import now
from audition.runtime import Runtime, ServiceFault
from audition.runtime.lifecycle import variants_prefix
from audition.runtime.protocol import not_started
from audition.serving.spec import VARIANTS_FILE, Variants
from audition.storage import Store


def service_faults(ledger: Ledger, runtime: Runtime, ready_seconds: float) -> dict[str, Failure]:
    """Return the reason for each deployed submission whose service is not running, and should."""
    service_of = ledger.service_of()
    services = {service.name: service for service in service_of.values()}
    faults = {name: _fault(service, runtime, ready_seconds) for name, service in services.items()}
    found = {
        name: faults[service_of[name].name] if name in service_of else not_started().failure
        for name, entry in ledger.entries.items()
        if entry.status == Status.DEPLOYED
    }
    return {name: failure for name, failure in found.items() if failure}


def runtime_fault(service: KnownService, runtime: Runtime) -> ServiceFault | None:
    """Ask the runtime why a service is not running. One that is not due to run has no fault."""
    return runtime.trouble(service.id) if service.is_active and service.is_created else None


def outdated_lists(ledger: Ledger, store: Store, prefixes: Collection[str]) -> list[str]:
    """Return the services whose list of variants is missing, out of date or left over."""
    start = variants_prefix(ledger.label, "")
    active = {each.name: each for each in ledger.services if each.is_active}
    stored = [prefix.removeprefix(start) for prefix in prefixes if prefix.startswith(start)]
    return [name for name in stored if name not in active] + [
        name
        for name, service in active.items()
        if service.is_created
        and (service.installation, service.store["root"]) == (ledger.label, store.root_uri)
        and service.users(Status.DEPLOYED)
        and _stored_edition(store, start + name) < service.edition
    ]


def _fault(service: KnownService, runtime: Runtime, ready_seconds: float) -> Failure | None:
    if not service.is_active:
        return None
    fault = runtime_fault(service, runtime)
    if fault and fault.final:
        return fault.failure
    if service.state != "running" and (now() - service.since).total_seconds() > ready_seconds:
        return TransientError(
            "service_unreachable",
            f"The service {service.name} has not been ready for over {ready_seconds:g} s.",
            "Read its last lines in `audition logs`, then redeploy.",
        ).failure
    return None


def _stored_edition(store: Store, prefix: str) -> int:
    with suppress(ValidationError):
        return Variants.model_validate_json(store.read(prefix, VARIANTS_FILE) or b"").edition
    return -1
