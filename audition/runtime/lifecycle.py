"""Brings a service in line with the registry, on whichever runtime it is.

Each step can be repeated, and any number of runs may take it at once. So nobody holds a lease to
start a service, and a run that dies while it starts one holds nobody up.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import get_args

from audition.base.errors import PermanentError, SupersededError
from audition.base.hashing import secret_digest
from audition.base.naming import Purpose, ServiceId
from audition.base.polling import wait_until
from audition.registry import Registry, Ticket
from audition.registry.services import KnownService
from audition.runtime.protocol import Runtime
from audition.runtime.watch import Watch
from audition.serving.spec import VARIANTS_FILE, ServiceSpec, Variant, Variants
from audition.storage.place import StorePlace

VARIANTS_PREFIX = "variants"


def variants_prefix(label: str | None, name: str) -> str:
    """Return where a service's list of variants lies. A copy of the registry has another label."""
    return f"{VARIANTS_PREFIX}/{label}-{name}"


@dataclass(frozen=True)
class Lifecycle:
    registry: Registry
    runtime: Runtime
    variants_place: Callable[[KnownService], StorePlace]

    def spec(self, service: KnownService) -> ServiceSpec:
        return ServiceSpec(
            **self.registry.services.engine(service.name),
            id=service.id,
            installation=self.registry.facts.label(),
            variants_uri=self.variants_place(service).uri,
        )

    def start(self, service: KnownService) -> str | None:
        """Create the service unless it runs. Returns its address, or None if it is not wanted."""
        self.publish(service)
        try:
            address = self.runtime.create(self.spec(service))
        except SupersededError:
            return None
        if self.registry.services.note_created(service.id, address):
            return address
        self.runtime.delete(service.id)  # Whoever stopped it may have come before it was there.
        return None

    def start_for(self, ticket: Ticket, purpose: Purpose) -> str:
        """See that the run's service is there and knows of it. Returns the run's endpoint."""
        service = self.registry.sharing.service_of(ticket, purpose)
        if service.is_created and (fault := self.runtime.trouble(service.id)) and fault.final:
            self.registry.services.renew(service.id)
        while not (address := self.start(self.registry.sharing.service_of(ticket, purpose))):
            time.sleep(1)  # Another run has renewed it.
        name = ticket.submission_id
        return f"{address}/{self.registry.facts.endpoint_secrets([name], purpose)[name]}"

    def recent_log(self, ticket: Ticket, purpose: Purpose = "chat") -> str:
        """Return the last lines of the service that the submission had in this epoch."""
        own = (ticket.submission_id, ticket.epoch, purpose)
        for service in self.registry.sharing.services_of(ticket.submission_id):
            if own in ((r.submission_id, r.epoch, r.purpose) for r in service.references):
                return self.runtime.recent_log(service.id)
        return ""

    def release(self, ticket: Ticket, purposes: Collection[Purpose] = get_args(Purpose)) -> int:
        """Give up the submission's services up to this epoch. Returns how many of them stopped."""
        self.registry.sharing.leave(ticket, purposes)
        return self.finish_leaving(ticket.submission_id)

    def finish_leaving(self, submission_id: str) -> int:
        """Tell each service that the submission has left, or stop it. Returns how many stopped."""
        stopped = 0
        for number, name in self.registry.sharing.leaving(submission_id).items():
            stopped += self.settle(name)
            self.registry.sharing.forget(number)
        return stopped

    def settle(self, name: str) -> bool:
        """Stop the service if it is stopping, and update its list. Returns whether it stopped."""
        service = self.registry.services.get(name)
        if service and service.state == "stopping":
            self.runtime.delete(service.id)
            self.registry.services.note_stopped(service.id)
        if service:
            self.publish(service)
        return service is not None and service.state == "stopping"

    def publish(self, service: KnownService) -> None:
        """Write the service's list of variants to the store, or delete it if there are none.

        Another writer's later list may land first, so this goes on until the registry stands still.
        """
        place, written = self.variants_place(service), None
        while (listed := self._variants(service)) != written:
            if listed.variants:
                place.write(VARIANTS_FILE, listed.model_dump_json())
            else:
                place.delete()
            written = listed

    def _variants(self, service: KnownService) -> Variants:
        edition, rows = self.registry.services.variants(service.name)
        secrets = self.registry.facts.endpoint_secrets((row.id for row in rows), service.purpose)
        variants = [
            Variant(
                submission_id=row.id,
                epoch=row.epoch,
                secret_digest=secret_digest(secrets[row.id]),
                **{
                    n: row.fitted[n] for n in ("formatter", "reward_formatter", "generation_params")
                },
            )
            for row in rows
        ]
        return Variants(edition=edition, variants=variants)


def await_ready(
    runtime: Runtime,
    service: ServiceId,
    is_ready: Callable[[], bool],
    *,
    seconds: float,
    warn: Callable[[str], None],
    check_wanted: Callable[[], None],
) -> None:
    """Return once the service is ready. Raise if it dies, is late, or is not wanted any more."""
    watch = Watch(warn)

    def ready_or_raise() -> bool:
        if wait_until(is_ready, every=0.05, seconds=1):
            return True
        failure = watch.look(lambda: runtime.trouble(service))
        check_wanted()  # First, since a service that was removed on purpose looks dead.
        if failure:
            raise failure.exception()
        return False

    if not wait_until(ready_or_raise, every=0, seconds=seconds):
        again = "Redeploy" if service.purpose == "chat" else "Profile again"
        raise watch.cause() or PermanentError(
            "deadline_exceeded",
            f"The service was not ready within {seconds:g} s.",
            f"{again}, or allow longer: `audition config set policy.ready_deadline_seconds=N`.",
        )
