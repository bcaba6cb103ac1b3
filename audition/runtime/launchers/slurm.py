"""Runs training as a Slurm batch job, submitted from a login node that shares its files."""

import math
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field

from audition.base.errors import PlatformError, TransientError
from audition.base.home import OWNER_VARIABLE
from audition.base.polling import wait_until
from audition.base.processes import log_tail
from audition.runtime.launchers.protocol import TORCHRUN, ended, inherited, unavailable
from audition.runtime.protocol import ServiceFault
from audition.runtime.torchrun import node_arguments, write_spec
from audition.storage.folder import remove_folder
from audition.training.settings import Finetune
from audition.training.spec import SPEC_FILE, TrainingSpec

SLURM_BLOCK = "audition-slurm"

_LOG = "slurm.log"
_ANSWER_SECONDS, _GONE_SECONDS = 120, 180
_OUTAGES = ("Unable to contact", "timed out", "temporarily")


class SlurmSettings(BaseModel):
    partition: str | None = Field(default=None, description="Left out: the cluster's default.")
    account: str | None = Field(default=None, description="The account to charge.")
    qos: str | None = Field(default=None, description="The quality of service.")
    gpus: bool = Field(default=True, description="Ask for a GPU for each process.")
    gpu_type: str | None = Field(default=None, description="As --gres names it, such as a100.")
    cpus_per_process: int = Field(default=4, ge=1, description="Cores for each process.")
    memory_gb: int | None = Field(
        default=None, ge=1, description="For each node. Left out: the cluster's default."
    )
    time_limit_minutes: int | None = Field(
        default=None, ge=1, description="Of one job. Left out: until the policy's deadline."
    )
    options: list[str] = Field(
        default_factory=list, description="Further arguments of sbatch, such as --constraint=ib."
    )
    setup: str = Field(default="", description="Shell lines to run first, such as `module load`.")
    python: str | None = Field(
        default=None, description="The nodes' Python, with Audition. Left out: the flow's own."
    )
    poll_seconds: float = Field(default=10, gt=0, le=300, description="Between calls of squeue.")


def batch_script(spec: TrainingSpec, settings: SlurmSettings, folder: Path) -> str:
    """Build the script. Only the operator's `setup` is shell: a user's text is in the spec."""
    node = [settings.python or sys.executable, "-P", "-m", TORCHRUN]
    node += [*node_arguments(spec, str(folder)), f"--spec={folder / SPEC_FILE}"]
    cpus = settings.cpus_per_process * spec.finetune.processes_per_node
    srun = ["srun", "--kill-on-bad-exit=1", f"--cpus-per-task={cpus}", "--export=ALL"]
    srun += ["sh", "-c", 'exec "$@" --rank="$SLURM_NODEID"', "node"]
    lines = ["#!/bin/bash", "set -e", f"export OMP_NUM_THREADS={settings.cpus_per_process}"]
    lines += settings.setup.splitlines()
    if spec.finetune.nodes == 1:
        return "\n".join([*lines, f"exec {shlex.join([*srun, *node])}\n"])
    lines += [
        'first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)',
        "port=$((20000 + SLURM_JOB_ID % 10000))",  # Jobs may share a node.
    ]
    return "\n".join([*lines, f'exec {shlex.join([*srun, *node])} --master="$first:$port"\n'])


def batch_options(finetune: Finetune, settings: SlurmSettings, seconds: float) -> list[str]:
    each, minutes = finetune.processes_per_node, math.ceil(seconds / 60)
    cards = ":".join(filter(None, ("gpu", settings.gpu_type, str(each))))
    options = {
        "nodes": finetune.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": settings.cpus_per_process * each,
        "gres": settings.gpus and cards,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
        "time": min(minutes, settings.time_limit_minutes or minutes),
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
    }
    return [*(f"--{name}={value}" for name, value in options.items() if value), *settings.options]


class SlurmLauncher:
    def __init__(self, settings: SlurmSettings, scratch: Path) -> None:
        self._settings, self._scratch = settings, scratch
        self.poll_seconds = settings.poll_seconds

    def refuse(self, finetune: Finetune) -> None:
        if missing := [name for name in ("sbatch", "squeue", "scancel") if not shutil.which(name)]:
            raise unavailable(
                f"the flow's PATH has no {missing[0]}",
                "Start Audition on a Slurm login node, or choose another `launcher`.",
            )

    def start(self, spec: TrainingSpec, seconds: float, secrets: Mapping[str, str]) -> None:
        if self._queued(spec.run_id):
            return
        folder = self._folder(spec.run_id)
        write_spec(spec, folder)
        script = folder / "job.sh"
        script.write_text(batch_script(spec, self._settings, folder))
        (folder / _LOG).unlink(missing_ok=True)
        options = batch_options(spec.finetune, self._settings, seconds)
        # Last, so that the operator's options cannot hide the job or its log.
        options += [f"--job-name={folder.name}", f"--chdir={folder}", f"--output={_LOG}"]
        options += ["--export=ALL", "--no-requeue"]
        _call("sbatch", *options, str(script), secrets=secrets)

    def trouble(self, run_id: str) -> ServiceFault | None:
        queued = self._queued(run_id)
        if not queued:
            return ended("it has left Slurm's queue")
        job, state, reason = queued[0]
        if state != "PENDING":
            return None
        error = PlatformError(
            "slurm_pending",
            f"The Slurm job {job} is pending ({reason}).",
            "Wait, or ask for less in the Slurm block. `squeue --start` has an estimate.",
        )
        return ServiceFault(error.failure, final=False)

    def recent_log(self, run_id: str) -> str:
        return log_tail(self._folder(run_id) / _LOG, 30)

    def stop(self, run_id: str) -> None:
        if jobs := [job for job, _, _ in self._queued(run_id)]:
            _call("scancel", *jobs)
            pause = min(2, self.poll_seconds)
            if not wait_until(lambda: not self._queued(run_id), every=pause, seconds=_GONE_SECONDS):
                raise _outage(f"the job {jobs[0]} was cancelled, and is still there")

    def clear(self, run_id: str) -> None:
        if self._folder(run_id).exists():  # Or nothing was submitted.
            self.stop(run_id)
            remove_folder(self._folder(run_id))

    def _queued(self, run_id: str) -> list[list[str]]:
        """List the run's jobs as [id, state, reason].

        They are found by name, since an id would be lost if the flow died just after submitting.
        """
        name = f"--name={self._folder(run_id).name}"
        listed = _call("squeue", "--me", "--noheader", name, "--format=%A|%T|%r")
        return [line.split("|", 2) for line in listed.splitlines() if line.count("|") >= 2]

    def _folder(self, run_id: str) -> Path:
        return self._scratch / f"finetune-{run_id}"


def _call(*command: str, secrets: Mapping[str, str] | None = None) -> str:
    # A user's defaults for squeue could hide the job. And the job is Slurm's, not this home's.
    ignored = ("SQUEUE_", "SCANCEL_", OWNER_VARIABLE)
    env = {k: v for k, v in inherited(secrets or {}).items() if not k.startswith(ignored)}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _outage(f"{command[0]} took over {_ANSWER_SECONDS} s") from None
    if not done.returncode:
        return done.stdout
    said = " ".join(done.stderr.split())[-600:]
    if command[0] != "sbatch" or any(sign in said for sign in _OUTAGES):
        raise _outage(said)
    raise PlatformError(
        "slurm_refused",
        f"Slurm refused the job: {said}",
        "Check `nodes` and `processes_per_node`, and the Slurm block's partition, account, GPUs "
        "and time limit.",
    )


def _outage(reason: str) -> TransientError:
    return TransientError(
        "slurm_unavailable",
        f"Slurm did not answer as it should: {reason}.",
        "Check `sinfo` and `squeue --me` on the login node, then try again.",
    )
