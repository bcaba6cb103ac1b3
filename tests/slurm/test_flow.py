"""`audition finetune` on a real Slurm, whose nodes cannot reach the Hub that has the base."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

from audition.base.processes import has_gpu, marked, stop_all
from audition.operations.context import Context
from audition.storage.folder import remove_folder
from audition.storage.manifest import verify
from tests.support.finetunes import write_dialogues
from tests.support.models import save, tiny
from tests.support.stack import RunningStack, eventually, run_cli

pytestmark = pytest.mark.slurm

PATIENCE = 900
STEPS = 100


@pytest.fixture(scope="module")
def login(site, hub, tmp_path_factory):
    """A stack that has Slurm's commands."""
    folder = tmp_path_factory.mktemp("login")
    hub.publish("site/base", save(tiny(), folder / "base"))
    with patch.dict(os.environ, PATH=site.path), RunningStack(folder / "a home") as stack:
        stack.set_block("audition-hub-credentials", endpoint=hub.url)
        stack.set_block("audition-slurm", gpus=False, cpus_per_process=1, poll_seconds=0.3)
        stack.pause("reconcile")
        yield stack


class Finetuning:
    """The command, run as a user would, and its jobs as Slurm's own commands show them."""

    def __init__(self, stack, slurm, folder):
        self.stack, self.slurm, self.file = stack, slurm, folder / "finetune.json"
        self.rows, self.runs = (
            write_dialogues(folder / "rows.jsonl"),
            stack.home / "artifacts/finetunes/runs",
        )
        self._before = set(self._listed("%A"))

    @contextmanager
    def running(self, *options, **fields):
        defaults = {"base_model": "site/base", "dataset": str(self.rows), "launcher": "slurm"}
        defaults |= {"max_steps": STEPS, "checkpoint_steps": 5}
        self.file.write_text(json.dumps(defaults | fields))
        arguments = ("finetune", self.file, *options, "--json")
        with ThreadPoolExecutor(1) as pool:
            self._command = pool.submit(run_cli, *arguments, home=self.stack.home, seconds=1800)
            try:
                yield
            except BaseException:
                self.slurm.empty()
                raise
        self.result = json.loads(self._command.result().stdout)
        body = {"logs": {"flow_run_id": {"any_": [self.result["flow_run_id"]]}}}
        self.log = "\n".join(each["message"] for each in self.stack.post("/logs/filter", body))

    def run(self, *options, **fields):
        with self.running(*options, **fields):
            pass
        return self.result

    def until(self, condition):
        found = eventually(lambda: self._command.done() or condition(), PATIENCE)
        assert not self._command.done(), self._command.result()
        return found

    def jobs(self, kind, field="%T"):
        """One field of each job that this test has caused: those for `data`, or for `training`."""
        rows = (line.split() for line in self._listed(f"%A %j {field}"))
        own = [row for row in rows if row[0] not in self._before and row[1].startswith("finetune")]
        return [row[2] for row in own if row[1].startswith("finetune-data-") == (kind == "data")]

    def held_at_a_checkpoint(self):
        """Freeze the ranks at a checkpoint, so that they cannot finish. Returns the job."""
        self.until(lambda: list(self.runs.glob("*/checkpoints/steps.json")))
        job = self.jobs("training", "%A")[-1]
        for process in marked("SLURM_JOB_ID", job):
            variables = process.info["environ"]
            if "RANK" in variables and variables["SLURM_CONF"].startswith(str(self.slurm.folder)):
                process.suspend()
        return job

    def leftovers(self):
        home = self.stack.home
        return [*home.glob("scratch/*"), *home.rglob("*.arrow")]

    def _listed(self, fields):
        options = ("--noheader", "--all", "--states=all", "--sort=i", f"--format={fields}")
        return self.slurm.run("squeue", *options).splitlines()


@pytest.fixture
def finetuning(login, slurm, tmp_path):
    yield Finetuning(login, slurm, tmp_path)
    remove_folder(login.home / "artifacts/finetunes")


def test_a_finetune_survives_its_time_limit_by_resuming(finetuning, slurm, hub):
    downloads = hub.downloads["site/base", "model.safetensors"]
    with finetuning.running():
        slurm.reach_time_limit(finetuning.held_at_a_checkpoint())
        finetuning.until(lambda: len(finetuning.jobs("training")) == 2)
        again = hub.downloads["site/base", "model.safetensors"]

    result = finetuning.result
    assert result["error"] is None, finetuning.log
    assert 5 <= result["resumed_from"] < result["steps"] == STEPS
    assert result["loss_after"] < result["loss_before"]
    verify(Path(result["output_dir"]))
    assert (finetuning.jobs("data"), finetuning.jobs("training")[0]) == (["COMPLETED"], "TIMEOUT")
    assert finetuning.jobs("training", "%l")[1:] == ["1-00:00:00"]
    assert "reached its time limit" in finetuning.log
    assert "Attempt 1 failed" not in finetuning.log
    assert downloads < again == hub.downloads["site/base", "model.safetensors"]
    assert finetuning.leftovers() == []


def test_a_finetune_that_is_cancelled_with_scancel_stays_cancelled(finetuning, slurm):
    with finetuning.running():
        finetuning.until(lambda: finetuning.jobs("training") == ["RUNNING"])
        slurm.run("scancel", *finetuning.jobs("training", "%A"))
    assert finetuning.result["error"]["code"] == "cancelled", finetuning.log
    assert (finetuning.jobs("training"), finetuning.leftovers()) == (["CANCELLED"], [])


def test_a_second_login_node_starts_no_second_stack(login):
    machine = ("--uts", "--net", "--pid", "--mount-proc", "--kill-child")
    there = ("sh", "-c", 'hostname login2 && exec "$@"', "-", sys.executable, "-m", "audition")
    server = (login.home / "stack/server.json").read_text()
    done = run_cli(*machine, *there, "up", "--json", home=login.home, program="unshare")
    assert json.loads(done.stdout)["error"]["code"] == "stack_elsewhere"
    assert (login.home / "stack/server.json").read_text() == server


@pytest.mark.long
def test_two_nodes_that_were_cancelled_carry_on_when_their_user_resumes(finetuning, slurm):
    with finetuning.running(nodes=2):
        slurm.run("scancel", finetuning.held_at_a_checkpoint())
    assert finetuning.result["error"]["code"] == "cancelled", finetuning.log
    assert finetuning.jobs("training") == ["CANCELLED"]

    result = finetuning.run("--resume", finetuning.result["name"], nodes=2)
    assert result["error"] is None, finetuning.log
    assert 5 <= result["resumed_from"] < result["steps"] == STEPS


@pytest.mark.long
@pytest.mark.parametrize("canceller", ["scancel", "audition"])
def test_a_finetune_that_is_cancelled_in_the_queue_starts_nothing(finetuning, slurm, canceller):
    slurm.occupy()
    with finetuning.running():
        finetuning.until(lambda: finetuning.jobs("data", "%r") == ["Resources"])
        if canceller == "scancel":
            slurm.run("scancel", *finetuning.jobs("data", "%A"))
        else:
            name = finetuning.jobs("data", "%j")[0].removeprefix("finetune-data-")
            finetuning.stack.cli("cancel", name, "--flow", "finetune")
    assert finetuning.result["error"]["code"] == "cancelled", finetuning.log
    eventually(lambda: finetuning.jobs("data") == ["CANCELLED"] and not finetuning.leftovers())
    assert finetuning.jobs("training") == []


@pytest.mark.long
def test_a_faulty_row_is_refused_by_the_job_that_prepares_the_data(finetuning):
    with finetuning.rows.open("a") as rows:
        rows.write('{"data": 7}\n')
    with finetuning.stack.block("audition-slurm", gpus=True, data_options=["--partition=hour"]):
        error = finetuning.run()["error"]
    assert (error["code"], "rows.jsonl" in error["message"]) == ("dataset_malformed", True)
    assert [finetuning.jobs("data", field) for field in ("%P", "%b")] == [["hour"], ["N/A"]]
    assert (finetuning.jobs("training"), finetuning.leftovers()) == ([], [])


@pytest.mark.long
@pytest.mark.skipif(has_gpu(), reason="The job would see this machine's GPU.")
def test_a_job_that_cannot_see_its_gpu_fails_once(finetuning):
    with finetuning.stack.block("audition-slurm", gpus=True):
        error = finetuning.run()["error"]
    assert (error["code"], finetuning.jobs("training")) == ("gpu_not_visible", ["FAILED"])


@pytest.mark.long
def test_a_finetune_is_resumed_after_the_site_has_ended_the_login_nodes_processes(finetuning):
    stack = finetuning.stack
    fields = {"base_model": "site/base", "dataset": finetuning.rows, "launcher": "slurm"}
    fields |= {"max_steps": STEPS, "checkpoint_steps": 5}
    run_id = stack.client.finetune(fields, wait=False).flow_run_id
    eventually(lambda: list(finetuning.runs.glob("*/checkpoints/steps.json")), PATIENCE)
    name, processes = stack.api.run_state(run_id).run_name, stack.processes()
    for signal in (psutil.Process.suspend, psutil.Process.kill):  # None sees another die.
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                signal(process)
    stop_all(processes, grace=PATIENCE)  # Waits until they are gone.

    result = stack.client.finetune(fields, resume=name)
    assert (result.error, result.steps) == (None, STEPS)
    assert Context.of_operator(stack.home).running_api().run_state(run_id).type == "CRASHED"
    assert (len(finetuning.jobs("training")), finetuning.leftovers()) == (1, [])
