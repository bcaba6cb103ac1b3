"""The Slurm launcher's rules. tests/slurm runs it on a real Slurm. The logs here are its text."""

import math

import pytest

from audition.base.errors import RefusedError, TransientError
from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.runtime.launchers.slurm import SlurmLauncher
from audition.runtime.launchers.slurm_commands import SlurmJob, call, limits_in
from audition.runtime.launchers.slurm_faults import ending_fault, waiting_fault
from audition.runtime.launchers.slurm_request import (
    LAST_LINE,
    SlurmSettings,
    batch_options,
    training_script,
)
from tests.support.finetunes import unrunnable_spec

PARTITIONS = """\
PartitionName=day Default=YES MaxNodes=UNLIMITED MaxTime=1-00:00:00 TotalNodes=2
PartitionName=hour Default=NO MaxNodes=1 MaxTime=01:00:00 TotalNodes=2
PartitionName=urgent Default=NO MaxNodes=UNLIMITED MaxTime=UNLIMITED TotalNodes=2
"""
JOB = "slurmstepd-node1: error: *** JOB 7 ON node1 CANCELLED AT 2027-01-01T03:59:32{} ***\n"
STEP = "slurmstepd-node1: error: *** STEP 7.0 ON node1 CANCELLED AT 2027-01-01T03:59:15 ***\n"
TASK_FAILED = "srun: launch/slurm: _step_signal: Terminating StepId=7.0\n"
ABORTED = "srun: Job step aborted: Waiting up to 7 seconds for job step to finish.\n"
OVER_MEMORY = "slurmstepd-node1: error: Exceeded job memory limit\n"


@pytest.mark.parametrize(
    ("state", "log", "code", "is_retried"),
    [
        ("TIMEOUT", "", "job_time_limit", True),
        ("PREEMPTED", "", "job_preempted", True),
        ("NODE_FAIL", "", "job_node_failed", True),
        ("CANCELLED", "", "cancelled", False),
        ("OUT_OF_MEMORY", "", "out_of_memory", False),
        ("FAILED", OVER_MEMORY + STEP, "out_of_memory", False),
        ("FAILED", "srun: error: node1: task 0: Out Of Memory\n", "out_of_memory", False),
        ("FAILED", TASK_FAILED + STEP, "training_died", True),
        ("FAILED", STEP + TASK_FAILED, "cancelled", False),
        ("FAILED", ABORTED + TASK_FAILED, "cancelled", False),
        ("FAILED", TASK_FAILED + ABORTED, "training_died", True),
        ("FAILED", f"srun: error: Node failure on node2\n{ABORTED}", "job_node_failed", True),
        ("FAILED", "", "training_died", True),
        (None, JOB.format(" DUE TO TIME LIMIT"), "job_time_limit", True),
        (None, JOB.format(" DUE TO PREEMPTION"), "job_preempted", True),
        (None, TASK_FAILED + JOB.format(""), "cancelled", False),
        (None, "", "cancelled", False),
        (None, "Step 5 of 9\n", "job_node_failed", True),
        (None, f"CUDA out of memory\n{LAST_LINE}\n", "training_died", True),
    ],
)
def test_an_ending_is_told_by_its_state_or_else_by_its_log(state, log, code, is_retried):
    fault = ending_fault("7", state, log)
    assert (fault.failure.code, fault.failure.kind == "transient") == (code, is_retried)


@pytest.mark.parametrize(
    ("reason", "is_final"),
    [
        ("QOSMaxWallDurationPerJobLimit", True),
        ("AssocMaxNodePerJobLimit", True),
        ("QOSMinGRES", True),
        ("QOSMaxJobsPerUserLimit", False),
        ("QOSMaxNodePerUserLimit", False),
        ("PartitionNodeLimit", False),
        ("PartitionDown", False),
        ("Priority", False),
    ],
)
def test_only_a_limit_on_the_job_itself_ends_the_wait(reason, is_final):
    fault = waiting_fault(SlurmJob("7", "PENDING", "day", 2, reason), most_nodes=2)
    assert (fault.final, reason in fault.failure.message) == (is_final, True)


@pytest.mark.parametrize(
    ("partition", "seconds", "nodes"),
    [(None, 86_400, 2), ("urgent,hour", 3600, 1), ("urgent", math.inf, 2), ("x", *[math.inf] * 2)],
)
def test_a_partitions_limits_are_read(partition, seconds, nodes):
    limits = limits_in(PARTITIONS, partition)
    assert (limits.seconds, limits.nodes) == (seconds, nodes)


@pytest.mark.parametrize(
    ("settings", "given"),
    [
        ({}, 4),
        ({"gpus": False}, 0),
        ({"gpus": False, "options": ["--gres=nvme:1"]}, 0),
        ({"gpus": False, "options": ["--gpus-per-node=4"]}, 4),
    ],
)
def test_a_node_is_told_how_many_gpus_were_asked_for(tmp_path, settings, given):
    spec = unrunnable_spec(tmp_path, processes_per_node=4)
    script = training_script(spec, SlurmSettings(**settings), tmp_path)
    assert f"export {GIVEN_GPUS_VARIABLE}={given}" in script.splitlines()


def test_the_datas_job_can_go_to_a_partition_without_gpus():
    settings = SlurmSettings(partition="gpu", qos="big", account="lab", options=["--constraint=ib"])
    assert settings.for_data() == settings
    apart = settings.model_copy(update={"data_options": ["--partition=cpu"]}).for_data()
    assert batch_options(apart, 1, 1, 90)[3:] == ["--time=2", "--account=lab", "--partition=cpu"]
    assert apart.named_partition() == "cpu"


def test_a_command_that_fails_is_an_outage_and_one_that_is_missing_a_refusal(tmp_path, monkeypatch):
    with pytest.raises(TransientError, match="slurm_unavailable"):
        call("false")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RefusedError, match=r"launcher_unavailable.*no sbatch"):
        SlurmLauncher(SlurmSettings(), tmp_path).refuse(unrunnable_spec(tmp_path).finetune)
