"""Services in a real registry, with a runtime that only takes notes."""

from dataclasses import dataclass, field

from audition.base.naming import ServiceId
from audition.registry.sharing import NewService
from audition.registry.slots import Room
from audition.registry.tables import now, submissions
from audition.runtime import ServiceFault
from audition.runtime.lifecycle import Lifecycle, variants_prefix
from audition.runtime.protocol import ListedService, vanished
from audition.serving.spec import EngineSpec
from audition.storage import FolderStore
from audition.storage.place import StorePlace
from audition.submission import GenerationParams

ENGINE = EngineSpec(model_uri="file:///absent", reward_uri=None).model_dump(mode="json")


def join(registry, ticket, name=None, gpus=0, purpose="chat", root="file:///absent"):
    """Refer to the service of this name. Left out, the submission has one of its own."""
    name = name or f"{ticket.submission_id}-{purpose}-{gpus}"
    fitted = registry.submissions.submitted(ticket.submission_id).model_dump(mode="json")
    fitted |= dict.fromkeys(("formatter", "reward_formatter"), "pygmalion")
    fitted["generation_params"] = GenerationParams().model_dump(mode="json")
    own = submissions.update().filter_by(id=ticket.submission_id, fitted=None)
    registry.database.write(own.values(fitted=fitted))
    about = {"installation": registry.facts.label(), "engine": ENGINE, "store": {"root": root}}
    wanted = NewService(key=name, name=name, purpose=purpose, gpus=gpus, **about)
    registry.sharing.join(ticket, wanted)


def serve(registry, ticket, name=None, gpus=0, endpoint="http://127.0.0.1:1/secret"):
    """Take a pending submission to `deployed`, on a running service. Returns that one's id."""
    join(registry, ticket, name, gpus)
    registry.slots.ask(ticket, "chat", Room())
    service = registry.sharing.service_of(ticket).id
    registry.services.note_created(service, endpoint.rpartition("/")[0])
    registry.services.note_ready(service)
    registry.submissions.succeed(ticket, endpoint, actor="flow")
    return service


@dataclass
class NotingRuntime:
    alive: set[ServiceId] = field(default_factory=set)
    dead: set[ServiceId] = field(default_factory=set)
    label: str = ""

    def create(self, spec):
        self.delete(ServiceId(spec.id.name, spec.id.epoch - 1, spec.id.purpose))
        self.alive.add(spec.id)
        self.dead.discard(spec.id)
        self.label = spec.installation
        return f"http://{spec.id.name}"

    def delete(self, service):
        found = self.alive | self.dead
        doomed = {s for s in found if s.name == service.name and s.epoch <= service.epoch}
        self.alive -= doomed
        self.dead -= doomed
        return bool(doomed)

    def kill(self, service):
        self.alive.remove(service)
        self.dead.add(service)

    def trouble(self, service):
        return None if service in self.alive else ServiceFault(vanished("process"))

    def recent_log(self, service):
        return ""

    def services(self):
        return [ListedService(each, self.label, now()) for each in self.alive | self.dead]


def lifecycle_in(registry, folder, runtime=None):
    store, label = FolderStore(folder), registry.facts.label()
    return Lifecycle(
        registry,
        runtime or NotingRuntime(),
        lambda service: StorePlace(store, variants_prefix(label, service.name)),
    )
