"""Says why a Slurm job waits or has ended, and whether another job could do better."""

import re

from audition.base.errors import AuditionError, PermanentError, PlatformError, TransientError
from audition.runtime.launchers.protocol import ended
from audition.runtime.launchers.slurm_commands import SlurmJob
from audition.runtime.launchers.slurm_request import LAST_LINE
from audition.runtime.protocol import ServiceFault

# Slurm accepts a job that is over one of these limits, and leaves it pending for ever.
_TOO_LONG = re.compile(r"PartitionTimeLimit|\w+MaxWallDurationPerJobLimit")
_NEVER_STARTS = re.compile(r"(QOS|Assoc)(Min\w+|Max\w+Per(Job|Node)\w*)|DependencyNeverSatisfied")

# What slurmstepd and srun write into a job's log.
_SIGNALLED = re.compile(r"\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED AT \S+(?: DUE TO (\w+))?")
_CAUSES = {"TIME": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE": "NODE_FAIL"}
_NO_MEMORY = re.compile(r"error: .*(oom.kill event|: Out Of Memory|Exceeded job memory limit)")
_TASK_FAILED = re.compile(r"^srun: .*Terminating (StepId|job step)", re.MULTILINE)
# srun says this itself, whereas a node's line about a killed step can be lost.
_STEP_ABORTED = "srun: Job step aborted"
_NODE_FAILED = "srun: error: Node failure on"


def waiting_fault(job: SlurmJob, most_nodes: float) -> ServiceFault:
    """Explain a job that is pending or suspended. It is final if waiting cannot help."""
    if _TOO_LONG.fullmatch(job.reason):
        fix = (
            "Ask for less: `audition config set slurm.time_limit_minutes=N`. A job that reaches it "
            "is resumed."
        )
        return _never_starts(job, fix)
    # Slurm gives this reason also while enough of the partition's nodes are only down.
    if job.reason == "PartitionNodeLimit" and job.nodes > most_nodes:
        fix = "Lower `nodes`, or name another partition: `audition config set slurm.partition=P`."
        return _never_starts(job, fix)
    if _NEVER_STARTS.fullmatch(job.reason):
        fix = (
            "Fit `nodes`, `processes_per_node` and the settings in `audition config show slurm` to "
            "the site's limits."
        )
        return _never_starts(job, fix)
    state = job.state.lower()
    error = PlatformError(
        "slurm_pending",
        f"The Slurm job {job.id} is {state} ({job.reason}).",
        "Wait, or ask for less with `audition config set slurm.FIELD=VALUE`. `squeue --start` has "
        "an estimate.",
    )
    return ServiceFault(error.failure, final=False)


def ending_fault(job: str, state: str | None, log: str) -> ServiceFault:
    """Explain a job that has ended. `state` is None if Slurm has forgotten it."""
    state = final_state(state, log)
    if error := _ended_from_outside(job, state):
        return ServiceFault(error.failure)
    if not log:
        return ended(f"Slurm job {job} wrote no log, so its nodes may not see AUDITION_HOME")
    return ended(f"Slurm job {job} is {state}")


def final_state(state: str | None, log: str) -> str:
    """Return how a job has ended, by Slurm's name for it, from its log where Slurm cannot say."""
    if state not in (None, "FAILED"):
        return str(state)
    # If only srun's step was stopped, Slurm sees no more than a script that has failed.
    signalled = _SIGNALLED.findall(log)
    if causes := [_CAUSES[cause] for _, cause in signalled if cause in _CAUSES]:
        return causes[0]
    if _NO_MEMORY.search(log):
        return "OUT_OF_MEMORY"
    # Once a task has failed, srun itself cancels the step.
    before_any_failed = _TASK_FAILED.split(log)[0]
    if _SIGNALLED.search(before_any_failed) or any(what == "JOB" for what, _ in signalled):
        return "CANCELLED"
    if _STEP_ABORTED in before_any_failed:
        return "NODE_FAIL" if _NODE_FAILED in log else "CANCELLED"
    if state or LAST_LINE in log:
        return "FAILED"
    return "NODE_FAIL" if log else "CANCELLED"  # With no log, it left the queue unstarted.


def _ended_from_outside(job: str, state: str) -> AuditionError | None:
    match state:
        case "CANCELLED":
            return PermanentError(
                "cancelled",
                f"The Slurm job {job} was cancelled, so it is not submitted again.",
                "Start again, or carry on from any checkpoint with `--resume`.",
            )
        case "TIMEOUT":
            return TransientError(
                "job_time_limit",
                f"The Slurm job {job} reached its time limit.",
                "If no job gets as far as a checkpoint, lower `checkpoint_steps`, or give it "
                "longer: `audition config set slurm.time_limit_minutes=N slurm.partition=P`.",
            )
        case "PREEMPTED":
            return TransientError(
                "job_preempted",
                f"The Slurm job {job} was preempted.",
                "If no job gets as far as a checkpoint, lower `checkpoint_steps`, or name another "
                "`partition` or `qos`: `audition config set slurm.partition=P slurm.qos=Q`.",
            )
        case "NODE_FAIL" | "BOOT_FAIL":
            return TransientError(
                "job_node_failed",
                f"A node of the Slurm job {job} has failed.",
                "If it repeats, see `sinfo -R`, and avoid the node: `audition config set "
                "slurm.options=--exclude=NODE`.",
            )
        case "OUT_OF_MEMORY":
            return PlatformError(
                "out_of_memory",
                f"The Slurm job {job} was killed for using more memory than it had asked for.",
                "Ask for more with `audition config set slurm.memory_gb=N`, then resume.",
            )
    return None


def _never_starts(job: SlurmJob, fix: str) -> ServiceFault:
    message = f"The Slurm job {job.id} can never start in {job.partition} ({job.reason})."
    return ServiceFault(PlatformError("slurm_refused", message, fix).failure)
