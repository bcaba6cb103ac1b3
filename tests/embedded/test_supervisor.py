"""SIGKILL of each part of a real stack, what `status` says of it, and how it comes back."""

import re
import shutil
import time

import pytest

from audition.embedded.supervisor import LOOK_SECONDS
from tests.flows.conftest import leaves_nothing, publish  # noqa: F401
from tests.support.stack import RunningStack, eventually

pytestmark = pytest.mark.slow

QUICK = {"quantization": "none", "best_of": 1, "max_output_tokens": 4}


@pytest.fixture
def deployed(stack, publish, leaves_nothing):  # noqa: F811
    publish("watched/over")
    record = stack.client.wait(stack.client.deploy("watched/over", **QUICK))
    time.sleep(3 * LOOK_SECONDS)  # The supervisor restarts only what it has seen running.
    return record


def faults(stack):
    """What `status` finds, but for the tests' paused schedule and the models that they failed."""
    problems = stack.client.status().problems
    return [each for each in problems if not re.search("schedule|has failed", each.message)]


def test_what_is_killed_is_named_and_then_comes_back_at_its_address(stack, deployed):
    name, before = deployed.submission_id, stack.client.status()
    assert (faults(stack), before.submissions["deployed"] >= 1) == ([], True)
    assert before.stored_bytes >= deployed.stored_bytes > 0

    with stack.unsupervised():
        for process in (
            *map(stack.process, ("server", "runner", "gateway")),
            *stack.services(name),
        ):
            process.kill()
        eventually(lambda: len(faults(stack)) >= 4)
        said = " ".join(each["message"] for each in stack.cli("status", status=1)["problems"])
        doctors = {each.part for each in stack.client.doctor().checks if not each.ok}
    for cause in ("Prefect server has ended", "runner has ended", "gateway has ended", name):
        assert cause in said
    assert {"server", "runner", "gateway"} <= doctors

    eventually(lambda: not faults(stack), 240, pause=1)
    after, record = stack.client.status(), stack.client.show(name)
    assert (after.prefect_url, after.gateway_url) == (before.prefect_url, before.gateway_url)
    assert (record.endpoint, record.epoch) == (deployed.endpoint, deployed.epoch)
    assert stack.client.chat(name, "Hello").candidates
    assert "was started again" in stack.client.logs(name)[-1].message


def test_status_names_a_full_disk_and_a_store_that_is_out_of_reach(stack, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with stack.block("audition-folder-storage", path=str(tmp_path / "file/store")):
        assert [each.code for each in faults(stack)] == ["storage_unavailable"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (100 * 10**9, 98 * 10**9, 2 * 10**9))
    (full,) = faults(stack)
    assert (full.code, "2 GB of 100 GB is free" in full.message) == ("disk_full", True)


@pytest.mark.long
def test_a_service_that_keeps_dying_is_redeployed_and_nothing_outlasts_down(
    tmp_path,
    hub,
    publish,  # noqa: F811
):
    publish("keeps/dying")
    with RunningStack(tmp_path / "home") as stack:
        stack.set_block("audition-hub-credentials", endpoint=hub.url)
        name = stack.client.wait(
            stack.client.deploy("keeps/dying", follow_ups=False, **QUICK)
        ).submission_id
        assert stack.cli("status")["problems"] == []
        time.sleep(3 * LOOK_SECONDS)
        for _ in range(4):
            eventually(lambda: stack.services(name))[0].kill()
            time.sleep(0.5)
        eventually(lambda: stack.client.show(name).epoch == 2, 120)
        assert stack.client.wait(name).status == "deployed"

        # While the supervisor is starting the server, and so holds the stack's lock.
        stack.process("server").kill()
        time.sleep(0.5)
        eventually(lambda: stack.process("server"))
        stack.client.down()
        time.sleep(4 * LOOK_SECONDS)
        assert stack.processes() == []


@pytest.mark.long
def test_a_supervisor_ends_when_its_home_is_deleted(tmp_path):
    with RunningStack(tmp_path / "home") as stack:
        supervisor = stack.process("supervisor")
        (stack.home / "stack/supervisor.json").unlink()
        eventually(lambda: not supervisor.is_running())
