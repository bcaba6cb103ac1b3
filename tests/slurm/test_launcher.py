"""The launcher on a real Slurm. A few lines of shell take the place of the nodes' Python."""

import json
import shlex
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from audition.base.errors import PlatformError
from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.runtime.launchers.slurm import SlurmLauncher
from audition.runtime.launchers.slurm_faults import ending_fault
from audition.runtime.launchers.slurm_request import SlurmSettings
from audition.submission.policy import Policy
from audition.training.spec import TrainingSpec
from tests.support.finetunes import unrunnable_spec
from tests.support.stack import eventually

pytestmark = pytest.mark.slurm

PATIENCE = 300
NOBODY = 65534
WORKING = "echo working; exec sleep infinity"


class Job:
    def __init__(self, slurm, scratch, shell=WORKING, fields=None, **settings):
        scratch.mkdir(exist_ok=True)
        self.slurm, self.name = slurm, f"tiny-{uuid.uuid4().hex[:8]}"
        (python := scratch / self.name).write_text(f"#!/bin/sh\n{shell}\n")
        python.chmod(0o755)
        spec = unrunnable_spec(scratch, **fields or {})
        self.spec = spec.model_copy(update={"run_id": self.name})
        settings = SlurmSettings(
            python=str(python), cpus_per_process=1, poll_seconds=0.2, **settings
        )
        self.launcher = SlurmLauncher(settings, scratch)
        self.folder = self.launcher.folder(self.name)

    def start(self, **secrets):
        self.launcher.start(self.spec, Policy().train_deadline_seconds, secrets)
        return self

    def seen(self, fields="%T"):
        return self.slurm.jobs(self.folder.name, fields)

    def log(self):
        return (self.folder / "slurm.log").read_text()

    def trouble(self):
        return self.launcher.trouble(self.name)

    def working(self):
        eventually(lambda: self.log().count("working") == self.spec.finetune.nodes, PATIENCE)
        return self.seen("%A")[-1]

    def ending(self):
        def final():
            fault = self.trouble()
            return fault and fault.final and fault.failure

        return eventually(final, PATIENCE, pause=0.3)

    def ends_as(self, state, code, kind):
        """It is told the same from its log alone, as when Slurm has forgotten it."""
        ending = self.ending()
        assert (self.seen(), ending.code, ending.kind) == ([state], code, kind), self.log()
        assert ending_fault(self.seen("%A")[0], None, self.log()).failure == ending, self.log()


def test_each_node_gets_its_rank_and_gpus_and_nobodys_text_is_expanded(slurm, tmp_path):
    scratch = tmp_path / "it's $(touch expanded) `here`"
    code = "import json, os, sys; print(json.dumps([sys.argv[4:], dict(os.environ)]))"
    shell = f'exec {shlex.join([sys.executable, "-c", code])} "$@" > "seen-$SLURM_NODEID"'
    formatter = {"response_template": "'; touch expanded; $(touch expanded)"}
    fields = {"nodes": 2, "processes_per_node": 2, "formatter": formatter}
    job = Job(slurm, scratch, shell, fields, gpu_type="a100", setup="touch set-up")
    job.start(HF_TOKEN="for-the-hub", AWS_SECRET_ACCESS_KEY="for-the-store").ending()

    assert job.seen() == ["COMPLETED"], job.log()
    folder, port = job.folder, 20000 + int(job.seen("%A")[0])
    for rank in (0, 1):
        arguments, variables = json.loads((folder / f"seen-{rank}").read_text())
        assert arguments == [
            *("--nodes=2", "--processes=2", f"--scratch={folder}", f"--spec={folder}/spec.json"),
            *(f"--master=node1:{port}", f"--rank={rank}"),
        ]
        assert variables[GIVEN_GPUS_VARIABLE] == variables["SLURM_GPUS_ON_NODE"] == "2"
        assert variables["AWS_SECRET_ACCESS_KEY"] == "for-the-store"
        assert [name for name in variables if name.startswith(("PREFECT_", "HF_TOKEN"))] == []
    assert TrainingSpec.model_validate_json((folder / "spec.json").read_text()) == job.spec
    assert [(folder / name).exists() for name in ("set-up", "expanded")] == [True, False]
    holding = {file.name for file in folder.iterdir() if "for-the" in file.read_text()}
    assert holding == {"seen-0", "seen-1"}


def test_a_job_is_submitted_once_waits_runs_and_is_cleared_away(slurm, tmp_path):
    other = slurm.occupy()
    job = Job(slurm, tmp_path).start().start()
    waiting = eventually(job.trouble, PATIENCE)
    assert (waiting.final, job.seen("%T %r")) == (False, ["PENDING Resources"])
    assert "is pending (Resources)" in waiting.failure.message
    slurm.run("scancel", other)
    job.working()
    assert job.trouble() is None
    job.launcher.clear(job.name)
    assert (job.seen(), job.folder.exists()) == (["CANCELLED"], False)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({}, "1-00:00:00"),
        ({"partition": "day,hour"}, "1:00:00"),
        ({"options": ["-p", "hour"]}, "1:00:00"),
        ({"partition": "unlisted"}, "2-00:00:00"),
        ({"time_limit_minutes": 90}, "1:30:00"),
    ],
)
def test_a_job_asks_for_no_more_time_than_its_partition_allows(slurm, tmp_path, settings, limit):
    job = Job(slurm, tmp_path, "true", **settings).start()
    job.ending()
    assert job.seen("%T %l") == [f"COMPLETED {limit}"]


@pytest.mark.parametrize(
    ("settings", "fields", "reason", "fix"),
    [
        ({"time_limit_minutes": 25 * 60}, {}, "PartitionTimeLimit", "time_limit_minutes"),
        ({"partition": "hour"}, {"nodes": 2}, "PartitionNodeLimit", "nodes"),
    ],
)
def test_a_job_that_would_wait_for_ever_fails(slurm, tmp_path, settings, fields, reason, fix):
    job = Job(slurm, tmp_path, fields=fields, **settings).start()
    ending = job.ending()
    assert job.seen("%T %r") == [f"PENDING {reason}"]
    assert (ending.kind, reason in ending.message, fix in ending.fix) == ("platform", True, True)


def test_a_request_that_slurm_refuses_is_not_retried(slurm, tmp_path):
    with pytest.raises(PlatformError, match=r"slurm_refused.*invalid partition"):
        Job(slurm, tmp_path, partition="a b").start()


def test_a_job_in_a_hidden_partition_is_seen_by_a_plain_user(slurm, monkeypatch):
    with tempfile.TemporaryDirectory() as scratch:
        shutil.chown(scratch, NOBODY)
        monkeypatch.setenv("AS_USER", str(NOBODY))
        monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
        job = Job(slurm, Path(scratch), partition="unlisted", options=["--hold"]).start().start()
        assert slurm.run("squeue", "--me", "--noheader", "--states=all") == ""
        assert (job.seen("%l"), job.trouble().final) == (["2-00:00:00"], False)


def test_a_cancelled_job_is_final_whether_it_was_running_or_pending(slurm, tmp_path):
    running = Job(slurm, tmp_path, fields={"nodes": 2}).start()
    pending = Job(slurm, tmp_path, options=["--hold"]).start()
    slurm.run("scancel", running.working(), *pending.seen("%A"))
    for job in (running, pending):
        job.ends_as("CANCELLED", "cancelled", "permanent")


def test_a_cancelled_step_is_final_too(slurm, tmp_path):
    job = Job(slurm, tmp_path).start()
    slurm.run("scancel", f"{job.working()}.0")
    job.ends_as("FAILED", "cancelled", "permanent")


def test_a_failed_rank_is_not_taken_for_a_cancellation(slurm, tmp_path):
    shell = 'if [ "$SLURM_NODEID" = 1 ]; then until [ -e up ]; do sleep 0.1; done; exit 3; fi'
    job = Job(slurm, tmp_path, f"{shell}; touch up; {WORKING}", {"nodes": 2}).start()
    job.ends_as("FAILED", "training_died", "transient")
    # srun cancels the other rank, whose node does not always get to log "CANCELLED AT".
    assert "Terminating StepId" in job.log()


def test_a_preempted_job_is_told_apart(slurm, tmp_path):
    job = Job(slurm, tmp_path).start()
    job.working()
    slurm.occupy("--partition=urgent")
    job.ends_as("PREEMPTED", "job_preempted", "transient")


def test_a_job_that_takes_too_much_memory_is_told_apart(slurm, tmp_path):
    code = "import time; held = b'1' * 200_000_000; time.sleep(1000)"
    job = Job(slurm, tmp_path, shlex.join([sys.executable, "-c", code]), options=["--mem=50M"])
    job.start().ends_as("FAILED", "out_of_memory", "platform")


@pytest.mark.long
def test_a_failed_node_is_told_apart(slurm, tmp_path):
    job = Job(slurm, tmp_path, options=["--nodelist=node2"]).start()
    job.working()
    slurm.run("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    try:
        job.ends_as("NODE_FAIL", "job_node_failed", "transient")
    finally:
        slurm.run("scontrol", "update", "NodeName=node2", "State=RESUME")


@pytest.mark.long
def test_a_job_runs_to_its_partitions_limit(slurm, tmp_path):
    job = Job(slurm, tmp_path, partition="minute").start()
    job.ends_as("TIMEOUT", "job_time_limit", "transient")


@pytest.mark.long
def test_a_cancelled_job_that_slurm_has_forgotten_is_still_final(slurm, tmp_path):
    slurm.configure(memory_seconds=2)
    slurm.run("scontrol", "reconfigure")
    try:
        job = Job(slurm, tmp_path).start()
        slurm.run("scancel", job.working())
        eventually(lambda: not job.seen(), PATIENCE, pause=1)
        assert job.trouble().failure.code == "cancelled"
    finally:
        slurm.configure()
        slurm.run("scontrol", "reconfigure")
