"""Repairs on a real registry, with the runtime and Prefect written out."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from audition.base.errors import TransientError
from audition.base.naming import ServiceId
from audition.reconciling.plan import plan
from audition.reconciling.policy import Reconciling
from audition.reconciling.repairs import Repairer
from audition.reconciling.world import ObservedRun, World
from audition.records import Status
from audition.records.upkeep import Repair
from audition.registry import Ticket
from audition.registry.slots import Moves, Room
from audition.registry.tables import now
from audition.runtime.protocol import vanished
from audition.storage import FolderStore
from tests.support.services import join, lifecycle_in

GONE = vanished("process")


class Scene:
    """Notes each effect in order. `runs` is what Prefect would say now."""

    def __init__(self, registry, folder):
        self.registry, self.folder, self.effects, self.runs = registry, folder, [], {}

    def look(self, *runs, **found):
        self.runs = {run.id: run for run in runs}
        ledger = self.registry.upkeep.ledger(now() - timedelta(hours=1))
        self.world = World(now(), ledger, dict(self.runs), **found)
        return plan(self.world, Reconciling()).actions

    def carry_out(self, *repairs):
        runtime = SimpleNamespace(recent_log=lambda service: "", delete=self._noted("delete"))
        repairer = Repairer(
            world=self.world,
            registry=self.registry,
            lifecycle=lifecycle_in(self.registry, self.folder / "store", runtime),
            jobs=SimpleNamespace(delete=self._noted("delete_job")),
            store=FolderStore(self.folder / "store"),
            scratch=self.folder / "scratch",
            read_run=self.runs.get,
            start_run=self._noted("start", "new run"),
            end_run=self._end_run,
            stop_conversions=self._noted("stop_conversions"),
            clear_finetune=self._noted("clear_finetune"),
            delete_builds=self._noted("delete_builds"),
            expire=self._noted("expire"),
            log=lambda *_: None,
        )
        return [repairer.carry_out(repair) for repair in repairs]

    def _end_run(self, run_id, state, message):
        self.effects.append(("end", run_id, state))
        self.runs[run_id] = replace(self.runs[run_id], state=state, since=now())

    def _noted(self, name, answer=1):
        return lambda *arguments: self.effects.append((name, *arguments)) or answer


@pytest.fixture
def scene(registry, tmp_path):
    return Scene(registry, tmp_path)


@pytest.fixture
def ticket(registry, register):
    ticket = registry.submissions.assign(register().submission_id, "run")
    join(registry, ticket, "m", gpus=1)
    registry.slots.ask(ticket, "chat", Room())
    registry.journal.begin_stage(ticket, "create_service", 1)
    return ticket


def dead(ticket, state="RUNNING", **fields):
    return ObservedRun("run", ticket.submission_id, "deploy", state, now(), death=GONE, **fields)


def deploy(registry, ticket):
    registry.submissions.succeed(ticket, "http://127.0.0.1:1", actor="flow")


def test_a_dead_deploy_is_resumed_as_it_was_asked_for_and_keeps_its_gpus(scene, registry, ticket):
    name = ticket.submission_id
    repairs = scene.look(dead(ticket, parameters={"follow_ups": False}))
    assert scene.carry_out(*repairs) == [True, True]
    assert scene.effects == [
        ("end", "run", "CRASHED"),
        ("delete_job", "run"),
        ("stop_conversions", ticket),
        ("start", "deploy/deploy", name, {"submission_id": name, "follow_ups": False}),
    ]
    record = registry.records.get(name)
    assert (record.status, record.epoch, record.flow_run_id) == ("pending", 2, "new run")
    assert registry.slots.gpus_in_use() == 1


def test_a_cancelled_deploy_fails_with_no_service_and_no_gpus(scene, registry, ticket):
    assert scene.carry_out(*scene.look(dead(ticket, "CANCELLING"))) == [True, True]
    assert scene.effects[0] == ("end", "run", "CANCELLED")
    assert scene.effects[-1] == ("delete", ServiceId("m", 1))
    record = registry.records.get(ticket.submission_id)
    assert (record.status, record.error.code, registry.slots.gpus_in_use()) == (
        "failed",
        "cancelled",
        0,
    )
    assert [stage.state for stage in record.stages] == ["failed"]


def test_a_run_that_has_come_back_is_left_alone(scene, ticket):
    repairs = scene.look(run := dead(ticket))
    scene.runs["run"] = replace(run, since=run.since + timedelta(seconds=1))
    assert (scene.carry_out(*repairs), scene.effects) == ([False, False], [])


def test_a_dead_service_is_redeployed_unless_a_teardown_has_come(scene, registry, ticket):
    name = ticket.submission_id
    deploy(registry, ticket)
    repairs = scene.look(troubles={name: GONE})
    assert scene.carry_out(*repairs) == [True]
    assert scene.effects == [("start", "redeploy/redeploy", name, {"submission_id": name})]

    deploy(registry, replace(ticket, epoch=2))
    restart = scene.look(troubles={name: GONE})[0]
    registry.submissions.move(name, Status.TEARING_DOWN, actor="me", reason="")
    assert (restart.action, scene.carry_out(restart)) == ("restart", [False])


def test_a_service_that_looked_dead_because_it_was_being_parked_is_left_so(scene, registry, ticket):
    deploy(registry, ticket)
    (restart,) = scene.look(troubles={ticket.submission_id: GONE})
    registry.slots.rearrange(lambda _: Moves({"m": ""}, {}))
    assert (scene.carry_out(restart), scene.effects) == ([False], [])


def test_a_profilers_service_stays_once_a_profile_has_begun(scene, registry, ticket):
    deploy(registry, ticket)
    join(registry, ticket, "p", 1, "profiler")
    registry.slots.ask(ticket, "profiler", Room())
    profiler = ServiceId("p", 1, "profiler")
    repairs = scene.look()
    registry.follow_ups.begin(ticket.submission_id, "profile", "profile run")
    assert scene.carry_out(*repairs) == [False]
    registry.follow_ups.end("profile run")
    assert (scene.carry_out(*repairs), scene.effects) == ([True], [("delete", profiler)])
    assert registry.slots.gpus_in_use() == 1


def test_an_inactive_models_service_is_removed(scene, registry, ticket):
    deploy(registry, ticket)
    registry.submissions.move(ticket.submission_id, Status.INACTIVE, actor="me", reason="")
    assert scene.carry_out(*scene.look()) == [True]
    assert (scene.effects, registry.slots.gpus_in_use()) == ([("delete", ServiceId("m", 1))], 0)


def test_files_that_the_registry_does_not_know_are_removed(scene, tmp_path):
    folders = [tmp_path / "store/key/build", tmp_path / "scratch/build"]
    for folder in folders:
        folder.mkdir(parents=True)
    scene.look()
    scene.carry_out(
        Repair(action="remove_artifact", target="key/build", reason=""),
        Repair(action="remove_scratch", target="build", reason=""),
    )
    assert not any(folder.exists() for folder in folders)


def test_a_service_that_was_stopped_with_the_stack_uses_up_no_restart(scene, registry, ticket):
    name, stopped = ticket.submission_id, TransientError("stack_stopped", "Down.", "Up.").failure
    for _ in range(Reconciling().max_restarts + 2):
        deploy(registry, Ticket(name, registry.records.get(name).epoch))
        repairs = [
            each for each in scene.look(troubles={name: stopped}) if each.action != "remove_service"
        ]
        assert ([each.action for each in repairs], scene.carry_out(*repairs)) == (
            ["restart"],
            [True],
        )
    assert scene.world.ledger.entries[name].restarts == 0
