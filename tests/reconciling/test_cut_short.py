"""A run dies before each single write of a leaving, a parking and a waking. Then `reconcile`."""

import itertools
from contextlib import suppress
from types import SimpleNamespace

import pytest

from audition.reconciling.parking import to_start, to_stop
from audition.reconciling.plan import plan
from audition.reconciling.policy import Reconciling
from audition.reconciling.repairs import Repairer
from audition.reconciling.world import survey
from audition.records import Status
from audition.registry import Database
from audition.registry.slots import Moves, Room
from audition.serving.spec import Variants
from audition.storage import FolderStore
from tests.support.services import NotingRuntime, join, lifecycle_in

WRITES = [
    (Database, "writing"),
    (FolderStore, "put"),
    (FolderStore, "delete"),
    (NotingRuntime, "create"),
    (NotingRuntime, "delete"),
]
NO_JOBS = SimpleNamespace(unfinished=list, trainings=lambda _: [], dead_runs=lambda _: {})


class Killed(BaseException):
    pass


class Scene:
    def __init__(self, registry, register, folder, name):
        self.registry, self.folder, self.name = registry, folder, name
        self.services, self.store = lifecycle_in(registry, folder), FolderStore(folder)
        self.tickets = [register(), register()]
        for ticket in self.tickets:
            join(registry, ticket, name, gpus=1, root=self.store.root_uri)
            registry.slots.ask(ticket, "chat", Room())
            endpoint = self.services.start_for(ticket, "chat")
            registry.submissions.succeed(ticket, endpoint, actor="flow")

    def leave(self):
        name = self.tickets[-1].submission_id
        self.registry.submissions.move(name, Status.INACTIVE, actor="me", reason="")
        self.services.release(self.tickets.pop())

    def park(self):
        self.registry.slots.rearrange(lambda _: Moves({self.name: ""}, {}))
        self.finish_moves()

    def wake(self):
        self.registry.slots.rearrange(lambda _: Moves({}, {self.name: ""}))
        self.finish_moves()

    def finish_moves(self):
        for each in to_stop(self.registry.services.all()):
            self.services.settle(each.name)
        for each in to_start(self.registry.services.all()):
            self.services.start(each)

    def reconcile(self):
        """Returns what it has planned."""
        places = (self.services.runtime, NO_JOBS, self.store, self.folder / "scratch")
        world = survey(self.registry, Reconciling(), *places, lambda *_: [])
        unused = dict.fromkeys(Repairer.__dataclass_fields__)
        own = {"registry": self.registry, "lifecycle": self.services, "store": self.store}
        repairs = plan(world, Reconciling()).actions
        for repair in repairs:
            Repairer(**unused | own | {"world": world}).carry_out(repair)
        return repairs

    def assert_truthful(self):
        service = self.registry.services.get(self.name)
        deployed = [r.submission_id for r in self.registry.records.find(status=Status.DEPLOYED)]
        assert [each.submission_id for each in service.references] == deployed
        assert service.state != "stopping"
        assert bool(deployed) >= service.is_active
        assert self.services.runtime.alive == ({service.id} if service.is_active else set())
        assert self.registry.slots.gpus_in_use() == service.is_active
        lists = [file.read_bytes() for file in self.folder.glob("variants/*/*")]
        listed = [
            v.submission_id for each in lists for v in Variants.model_validate_json(each).variants
        ]
        assert listed == (deployed if service.is_active else [])


def is_killed_at(count, step):
    writes = itertools.count()

    def dying(write):
        def write_or_die(*arguments):
            if next(writes) == count:
                raise Killed
            return write(*arguments)

        return write_or_die

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in WRITES:
            patch.setattr(owner, name, dying(getattr(owner, name)))
        step()
        return False
    return True


@pytest.mark.parametrize(
    "steps", [["leave"], ["leave", "leave"], ["park"], ["park", "wake"], ["park", "leave"]], ids=str
)
def test_nothing_is_orphaned_and_nothing_needed_is_gone(registry, register, tmp_path, steps):
    for count in itertools.count():
        scene = Scene(registry, register, tmp_path, f"m{count}")
        *before, last = (getattr(scene, step) for step in steps)
        for step in before:
            step()
        was_killed = is_killed_at(count, last)
        scene.reconcile()
        scene.finish_moves()
        assert scene.reconcile() == []
        scene.assert_truthful()
        while scene.tickets:
            scene.leave()
        if not was_killed:
            break
    assert count >= 3
