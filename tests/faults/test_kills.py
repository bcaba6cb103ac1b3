"""SIGKILL at seeded points of a deploy and of a teardown, and then `reconcile`."""

import random
import time
from contextlib import suppress

import psutil
import pytest

from audition.base.processes import flow_run_of
from audition.reconciling.world import UNFINISHED
from audition.runtime.caller import ServiceCaller
from audition.storage.manifest import verify
from tests.support.stack import eventually, start_cli

pytestmark = [pytest.mark.faults, pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]

CONVERTING = ["download", "quantize", "upload", "measure_quality"]
SERVING = ["wait_until_ready", "stress_check"]
DEPLOYING = ["register", "preflight", "convert", *CONVERTING, "create_service", *SERVING]
REMOVING = ["tearing_down", "delete_service", "release_artifacts"]
# By victim, the stage or status at whose start it is killed. "runs" is the runner with every run.
IN_A_DEPLOY = {
    "runs": DEPLOYING,
    "service": [*SERVING, "deployed"],
    "flow": DEPLOYING,
    "conversion": CONVERTING,
    "server": DEPLOYING,
    "cli": ["pending", *DEPLOYING],
}
IN_A_TEARDOWN = {"flow": REMOVING, "runs": REMOVING, "server": REMOVING, "cli": REMOVING}


@pytest.fixture(autouse=True)
def no_grace(stack):
    with stack.block("audition-reconcile", grace_minutes=0):
        yield


def victims(stack, victim, name, command):
    runs = [process for process in stack.processes() if flow_run_of(process)]
    if victim in ("flow", "conversion"):
        named = stack.runs(name if victim == "flow" else f"{name}-model")
        return [each for each in runs if flow_run_of(each) in [run["id"][-8:] for run in named]]
    return {
        "cli": lambda: [psutil.Process(command.pid)] if command.poll() is None else [],
        "service": lambda: stack.services(name),
        "server": lambda: [stack.process("server")],
        "runs": lambda: [stack.process("runner"), *runs],
    }[victim]()


def kill_during(stack, name, arguments, victim, moment, delay):
    """Whether it was still there to be killed."""

    def reached():
        found = [
            record for record in stack.client.list(torndown=True) if record.submission_id == name
        ]
        marks = {each for r in found for each in (r.status, *(s.name for s in r.stages))}
        return moment in marks or command.poll() is not None

    with start_cli(*arguments, home=stack.home) as command:
        eventually(reached, 300, pause=0.02)
        time.sleep(delay)
        killed = False
        for process in victims(stack, victim, name, command):
            with suppress(psutil.NoSuchProcess):
                process.kill()
                killed = True
        command.kill()  # A waiting client would record some failures itself.
    time.sleep(0.5)  # For them to die.
    return killed


def reconciled(stack, name):
    def is_at_rest():
        outcome = stack.client.reconcile()
        assert outcome.failed == []
        runs = [*stack.runs(name), *stack.runs(f"{name}-model")]
        busy = [run for run in runs if run["state_type"] in UNFINISHED]
        status = stack.client.show(name).status
        return not (outcome.actions or busy or status in ("pending", "tearing_down"))

    eventually(is_at_rest, 400, pause=2)
    return stack.client.show(name)


def assert_truthful(stack, record):
    if record.status == "deployed":  # The supervisor may be starting its service again.
        with ServiceCaller(record.endpoint, record.submission_id) as service:
            eventually(service.is_ready)
    services = stack.services(record.submission_id)
    assert len(services) == (record.status == "deployed")
    if services:
        assert stack.client.chat(record, "Hello").candidates
    assert (record.error is not None) >= (record.status == "failed")
    assert "running" not in {stage.state for stage in record.stages}
    stored = list(stack.home.glob("artifacts/[0-9a-f]*/*"))
    assert [folder.as_uri() for folder in stored] == [record.artifact_uri] * bool(
        record.artifact_uri
    )
    assert len(list(stack.home.glob("artifacts/variants/*"))) == len(services)
    for folder in stored:
        verify(folder)
    eventually(lambda: not any(map(flow_run_of, stack.processes())))


@pytest.mark.long
def test_a_kill_leaves_a_truthful_status_and_no_orphan(
    stack, publish, round_, pytestconfig, record_property
):
    seed = pytestconfig.getoption("fault_seed")
    rng, repo, name = random.Random(f"{seed} {round_}"), f"kill/n{round_}", f"kill-n{round_}_v1"
    publish(repo, shard_size="200KB")
    deploy = ["deploy", repo, "--set", "best_of=1", "--set", "max_output_tokens=4"]
    for arguments, points, longest in (
        (deploy, IN_A_DEPLOY, 0.3),
        (["teardown", name], IN_A_TEARDOWN, 0.02),
    ):
        victim = list(points)[(seed + round_) % len(points)]
        moment, delay = rng.choice(points[victim]), rng.uniform(0, longest)
        print(f"Killing {victim} {delay:.2f} s after {moment}.")
        killed = kill_during(stack, name, arguments, victim, moment, delay)
        record = reconciled(stack, name)
        if killed:
            record_property("kill", (arguments[0], victim, record.status.value))
        assert_truthful(stack, record)
    assert record.status == "torndown"
