"""What a Slurm job asks for: the operator's settings, sbatch's options and the batch script."""

import math
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from audition.base.gpus import GIVEN_GPUS_VARIABLE
from audition.runtime.launchers.protocol import TORCHRUN
from audition.runtime.torchrun import node_arguments
from audition.training.spec import SPEC_FILE, TrainingSpec

SLURM_BLOCK = "audition-slurm"
LAST_LINE = "The batch script has ended."
"""A job that could still write leaves this in its log. One whose node has died does not."""

_PREPARER = "audition.training.data"
_GPU_OPTION = re.compile(r"(^| )(--gpus\b|-G|--gres[= ](\S+,)?gpu\b)")
_PARTITION_OPTION = re.compile(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)")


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
        default=None, ge=1, description="Of one job. Left out: the partition's limit."
    )
    options: list[str] = Field(
        default_factory=list, description="Further arguments of sbatch, such as --constraint=ib."
    )
    data_options: list[str] | None = Field(
        default=None,
        description="Arguments of sbatch for the job that prepares the data, such as "
        "--partition=cpu, in place of `partition`, `qos`, `options` and a GPU. Left out: it asks "
        "for what one training process does.",
    )
    setup: str = Field(default="", description="Shell lines to run first, such as `module load`.")
    python: str | None = Field(
        default=None, description="The nodes' Python, with Audition. Left out: the flow's own."
    )
    poll_seconds: float = Field(default=10, gt=0, le=300, description="Between calls of squeue.")

    def for_data(self) -> "SlurmSettings":
        """Return the settings of the job that prepares the data."""
        if self.data_options is None:
            return self
        changes = {"partition": None, "qos": None, "gpus": False, "options": self.data_options}
        return self.model_copy(update=changes)

    def named_partition(self) -> str | None:
        """Return the partition that sbatch is given. Of several options, the last one counts."""
        named: list[str] = _PARTITION_OPTION.findall(" ".join(self.options))
        return named[-1] if named else self.partition

    def asks_for_gpus(self) -> bool:
        return self.gpus or bool(_GPU_OPTION.search(" ".join(self.options)))


def batch_options(settings: SlurmSettings, nodes: int, each: int, seconds: float) -> list[str]:
    """Build sbatch's options, for `each` processes on each node and `seconds` at most."""
    minutes = math.ceil(seconds / 60)
    cards = ":".join(filter(None, ("gpu", settings.gpu_type, str(each))))
    options = {
        "nodes": nodes,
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


def training_script(spec: TrainingSpec, settings: SlurmSettings, folder: Path) -> str:
    """Build the script that starts a torchrun on each node."""
    each = spec.finetune.processes_per_node
    node = [*_python(settings), TORCHRUN, *node_arguments(spec, str(folder))]
    node += [f"--spec={folder / SPEC_FILE}"]
    srun = [*_srun(settings, each), "sh", "-c", 'exec "$@" --rank="$SLURM_NODEID"', "node"]
    command = shlex.join([*srun, *node])
    lines = [f"export {GIVEN_GPUS_VARIABLE}={each if settings.asks_for_gpus() else 0}"]
    if spec.finetune.nodes == 1:
        return _script(settings, [*lines, command])
    lines += [
        'first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)',
        "port=$((20000 + SLURM_JOB_ID % 10000))",  # Jobs may share a node.
    ]
    return _script(settings, [*lines, f'{command} --master="$first:$port"'])


def preparation_script(request: Path, settings: SlurmSettings) -> str:
    """Build the script that tokenizes a data set."""
    command = [*_srun(settings, 1), *_python(settings), _PREPARER, str(request)]
    return _script(settings, [shlex.join(command)])


def _script(settings: SlurmSettings, lines: Sequence[str]) -> str:
    """Only the operator's `setup` is shell. A user's text stays in files that the job reads."""
    opening = [
        "#!/bin/bash",
        "set -e",
        'echo "Slurm job $SLURM_JOB_ID has started on $SLURM_JOB_NODELIST."',
        f"trap 'echo {LAST_LINE}' EXIT",
        f"export OMP_NUM_THREADS={settings.cpus_per_process}",
    ]
    return "\n".join([*opening, *settings.setup.splitlines(), *lines, ""])


def _srun(settings: SlurmSettings, processes: int) -> list[str]:
    cpus = settings.cpus_per_process * processes
    return ["srun", "--kill-on-bad-exit=1", f"--cpus-per-task={cpus}", "--export=ALL"]


def _python(settings: SlurmSettings) -> list[str]:
    return [settings.python or sys.executable, "-P", "-m"]
