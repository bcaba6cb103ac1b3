"""Runs training as a Slurm batch job, submitted from a login node that shares its files."""

import math
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from audition.base.polling import wait_until
from audition.base.processes import log_tail
from audition.runtime.launchers.protocol import ended, unavailable
from audition.runtime.launchers.slurm_commands import (
    PROGRAMS,
    SlurmJob,
    call,
    list_jobs,
    outage,
    partition_limits,
)
from audition.runtime.launchers.slurm_faults import ending_fault, waiting_fault
from audition.runtime.launchers.slurm_request import (
    SlurmSettings,
    batch_options,
    preparation_script,
    training_script,
)
from audition.runtime.protocol import ServiceFault
from audition.runtime.torchrun import write_spec
from audition.storage.folder import remove_folder
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec

_LOG, _JOB_ID = "slurm.log", "job.id"
_GONE_SECONDS = 180


def preparation_id(run_id: str) -> str:
    """Return what the launcher knows the job that prepares a run's data by."""
    return f"data-{run_id}"


class SlurmLauncher:
    def __init__(self, settings: SlurmSettings, scratch: Path) -> None:
        self._settings, self._scratch = settings, scratch
        self.poll_seconds = settings.poll_seconds

    def refuse(self, finetune: Finetune) -> None:
        if missing := [name for name in PROGRAMS if not shutil.which(name)]:
            raise unavailable(
                f"the flow's PATH has no {missing[0]}",
                "Start Audition on a Slurm login node, or choose another `launcher`.",
            )

    def start(self, spec: TrainingSpec, seconds: float, secrets: Mapping[str, str]) -> None:
        folder, finetune = self.folder(spec.run_id), spec.finetune
        if live := self._live(spec.run_id):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _JOB_ID).write_text(live[0].id)
            return
        write_spec(spec, folder)
        options = _options(self._settings, finetune.nodes, finetune.processes_per_node, seconds)
        _submit(folder, training_script(spec, self._settings, folder), options, secrets)

    def start_preparation(self, run_id: str, request: Path, seconds: float) -> None:
        """Submit the job that tokenizes a run's data, in place of any earlier one."""
        settings, name = self._settings.for_data(), preparation_id(run_id)
        self.stop(name)
        script = preparation_script(request, settings)
        _submit(self.folder(name), script, _options(settings, 1, 1, seconds), {})

    def trouble(self, run_id: str) -> ServiceFault | None:
        folder = self.folder(run_id)
        job_id = _read(folder / _JOB_ID)
        if not job_id:
            return ended("its files were deleted")
        job = next((each for each in list_jobs(folder.name) if each.id == job_id), None)
        if not job or job.has_ended:
            return ending_fault(job_id, job.state if job else None, _read(folder / _LOG))
        if job.state == "SUSPENDED" or (job.state == "PENDING" and job.reason != "None"):
            is_wide = job.reason == "PartitionNodeLimit" and "," not in job.partition
            most_nodes = partition_limits(job.partition).nodes if is_wide else math.inf
            return waiting_fault(job, most_nodes)
        return None

    def recent_log(self, run_id: str) -> str:
        return log_tail(self.folder(run_id) / _LOG, 30)

    def stop(self, run_id: str) -> None:
        if jobs := [job.id for job in self._live(run_id)]:
            call("scancel", *jobs)
            pause = min(2, self.poll_seconds)
            if not wait_until(lambda: not self._live(run_id), every=pause, seconds=_GONE_SECONDS):
                raise outage(f"the job {jobs[0]} was cancelled, and is still there")

    def clear(self, run_id: str) -> None:
        for name in (run_id, preparation_id(run_id)):
            if self.folder(name).exists():  # Or nothing was submitted.
                self.stop(name)
                remove_folder(self.folder(name))

    def folder(self, run_id: str) -> Path:
        """Return the job's scratch folder, which all its nodes see. The job has its name."""
        return self._scratch / f"finetune-{run_id}"

    def _live(self, run_id: str) -> list[SlurmJob]:
        """Find them by name, since an id is lost if the flow dies just after submitting."""
        return [job for job in list_jobs(self.folder(run_id).name) if not job.has_ended]


def _options(settings: SlurmSettings, nodes: int, each: int, seconds: float) -> list[str]:
    # A limit that the operator has set stands: a QOS may allow more than the partition does.
    if not settings.time_limit_minutes:
        seconds = min(seconds, partition_limits(settings.named_partition()).seconds)
    return batch_options(settings, nodes, each, seconds)


def _submit(folder: Path, script: str, options: list[str], secrets: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.sh").write_text(script)
    (folder / _LOG).write_text("")  # Over NFS, a file that a node creates can be seen late.
    # Last, so that the operator's options cannot hide the job or its log.
    own = [f"--job-name={folder.name}", f"--chdir={folder}", f"--output={_LOG}", f"--error={_LOG}"]
    own += ["--export=ALL", "--no-requeue", "--parsable"]
    answer = call("sbatch", *options, *own, str(folder / "job.sh"), secrets=secrets)
    # A site's wrapper may print more.
    numbers = re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)
    numbers = numbers or [job.id for job in list_jobs(folder.name) if not job.has_ended]
    if not numbers:
        raise outage("sbatch named no job")
    (folder / _JOB_ID).write_text(numbers[-1])


def _read(file: Path) -> str:
    with suppress(FileNotFoundError):
        return file.read_text(errors="replace")
    return ""
