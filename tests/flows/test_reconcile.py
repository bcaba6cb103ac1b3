"""`reconcile`, `doctor`, events and Ctrl-C, on the real embedded stack."""

import json
import os
import shutil
import signal
import subprocess
import threading

import pytest

from audition.base.processes import Detached
from audition.registry import Database, Registry
from tests.support.stack import eventually, start_cli

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("leaves_nothing")]

QUICK = {"quantization": "none", "best_of": 1, "max_output_tokens": 4}


def done(outcome):
    return [(each["action"], each["target"]) for each in outcome["actions"]]


@pytest.fixture
def unsupervised(stack):
    with stack.unsupervised():
        yield


@pytest.mark.usefixtures("unsupervised")
def test_a_dead_service_is_restarted_then_failed_and_only_our_orphans_go(stack, publish):
    publish("kept/alive")
    record = stack.client.wait(stack.client.deploy("kept/alive", **QUICK))
    name, before = record.submission_id, stack.files()
    label = Registry(Database(f"sqlite:///{stack.home}/registry.db")).facts.label()
    builds = [f"{start}{'0' * 16}" for start in (f"{label}-", "12345678-", "")]
    for build in builds:
        for folder in (f"artifacts/{'f' * 32}/{build}", f"scratch/{build}"):
            (stack.home / folder).mkdir(parents=True)
    assert (record.stored_bytes > 0, stack.client.reconcile().actions) == (True, [])

    # Its id now belongs to another process, which is not Audition's to end.
    (service,), bystander = stack.services(name), subprocess.Popen(["sleep", "600"])
    service.kill()
    noted = stack.home / f"services/{record.service.id}/1-chat/process.json"
    noted.write_text(json.dumps(vars(Detached.recorded(noted)) | {"pid": bystander.pid}))
    expected = [
        ("restart", name),
        ("remove_artifact", f"{'f' * 32}/{builds[0]}"),
        ("remove_scratch", builds[0]),
    ]
    with stack.block("audition-reconcile", grace_minutes=0, max_restarts=1):
        assert done(stack.cli("reconcile", "--dry-run")) == expected
        assert stack.client.show(name).epoch == 1
        assert done(stack.cli("reconcile")) == expected
        assert stack.client.chat(name, "Hello").candidates
        assert {path.name for path in stack.files() - before} == {"f" * 32, *builds[1:]}

        stack.services(name)[0].kill()
        eventually(lambda: not stack.services(name))
        assert (
            name in {each.part: each.message for each in stack.client.doctor().checks}["services"]
        )
        assert done(stack.client.reconcile()) == [("fail", name)]
    assert bystander.poll() is None
    bystander.kill()
    bystander.wait()
    for build in builds[1:]:
        (stack.home / "scratch" / build).rmdir()
    shutil.rmtree(stack.home / "artifacts" / ("f" * 32))
    assert stack.client.show(name).error.code == "service_died"

    def events():
        wanted = {"resource": {"id": [f"audition.submission.{name}"]}, "order": "ASC"}
        found = stack.post("/events/filter", {"filter": wanted})["events"]
        return found if len(found) >= 5 else None

    sent = [each["event"].removeprefix("audition.submission.") for each in eventually(events)]
    assert sent == ["pending", "deployed", "pending", "deployed", "failed"]
    assert events()[-1]["payload"]["error"]["code"] == "service_died"


def test_ctrl_c_cancels_the_deploy_and_its_conversion(stack, hub, publish):
    publish("ctrl/c")
    hub.faults["ctrl/c", "model.safetensors"] = [resume := threading.Event()]
    with start_cli("deploy", "ctrl/c", "--json", home=stack.home) as command:
        eventually(lambda: hub.downloaded("ctrl/c"))
        os.kill(command.pid, signal.SIGINT)
        said = json.loads(command.communicate(timeout=300)[0])
    assert (command.returncode, said["error"]["code"]) == (130, "cancelled")
    record = stack.client.show("ctrl-c_v1")
    assert (record.status, record.error.code) == ("failed", "cancelled")
    resume.set()
    for name in ("ctrl-c_v1", "ctrl-c_v1-model"):
        eventually(lambda name=name: stack.runs(name)[0]["state_type"] in ("CANCELLED", "FAILED"))


def test_doctor_names_each_fault_with_its_fix(stack, publish, tmp_path):
    publish("distilbert/distilgpt2")
    (tmp_path / "file").touch()
    with stack.block("audition-folder-storage", path=str(tmp_path / "file/store")):
        checks = {each["part"]: each for each in stack.cli("doctor", status=1)["checks"]}
    faults = {part: each["code"] for part, each in checks.items() if not each["ok"]}
    assert faults == {"store": "storage_unavailable", "deployments": "setup_failed"}
    assert checks["deployments"]["message"] == "Reconcile is not on a schedule."
    assert {"registry", "Prefect", "gateway", "flow runs", "Hub", "services"} < checks.keys()
    assert "permissions" in checks["store"]["fix"]
