"""Runs training on this machine, as a detached torchrun for each node. They meet on loopback."""

import os
from collections.abc import Mapping
from pathlib import Path

from audition.base.gpus import GIVEN_GPUS_VARIABLE, given_gpu_count
from audition.base.home import Home
from audition.base.processes import LOOPBACK, Detached, bind_loopback, log_tail, marked, stop_all
from audition.runtime.launchers.protocol import TORCHRUN, ended, inherited, unavailable
from audition.runtime.protocol import ServiceFault
from audition.runtime.torchrun import finished_file, node_arguments, write_spec
from audition.storage.folder import remove_folder
from audition.training.settings import Finetune
from audition.training.spec import TrainingSpec

# A rank has a session of its own, and outlives a torchrun that is killed. This finds it.
JOB_VARIABLE = "AUDITION_TRAINING_JOB"

_MOST_PROCESSES = 64


class LocalLauncher:
    poll_seconds = 0.5

    def __init__(self, home: Home, scratch: Path) -> None:
        self._home, self._scratch = home, scratch

    def refuse(self, finetune: Finetune) -> None:
        import torch

        gpus = torch.cuda.device_count()
        if finetune.processes > (gpus or _MOST_PROCESSES):
            cards = f"{gpus} GPU{'s' * (gpus > 1)}"
            limit = f"has {cards}" if gpus else f"takes {_MOST_PROCESSES} at most"
            raise unavailable(
                f"it has {finetune.processes} processes, and this machine {limit}",
                "Lower `nodes` or `processes_per_node`, or choose another `launcher`.",
            )

    def start(self, spec: TrainingSpec, seconds: float, secrets: Mapping[str, str]) -> None:
        if len(self._nodes(spec.run_id)) == spec.finetune.nodes and not self.trouble(spec.run_id):
            return
        self.stop(spec.run_id)
        folder = self._folder(spec.run_id)
        shared = [*node_arguments(spec, str(folder)), f"--spec={write_spec(spec, folder)}"]
        with bind_loopback() as listener:
            master = f"--master={LOOPBACK}:{listener.getsockname()[1]}"
            for rank in range(spec.finetune.nodes):
                (log := folder / f"{rank}.log").unlink(missing_ok=True)
                finished_file(folder, rank).unlink(missing_ok=True)
                Detached.start(
                    TORCHRUN,
                    [*shared, f"--rank={rank}", *([master] if rank else [])],
                    record=folder / f"{rank}.process",
                    log=log,
                    env=self._environment(spec, rank, secrets),
                    listener=None if rank else listener,
                )

    def trouble(self, run_id: str) -> ServiceFault | None:
        nodes = self._nodes(run_id)
        if not nodes:
            return ended("its files were deleted")
        for rank, node in nodes.items():
            # The others may leave while the first is still merging.
            if not (node.alive or (rank and finished_file(self._folder(run_id), rank).exists())):
                return ended(f"node {rank} has exited")
        return None

    def recent_log(self, run_id: str) -> str:
        logs = sorted(self._folder(run_id).glob("*.log"))
        return "\n".join(f"Node {log.stem}: {tail}" for log in logs if (tail := log_tail(log)))

    def stop(self, run_id: str) -> None:
        while processes := marked(JOB_VARIABLE, str(self._folder(run_id))):
            stop_all(processes, grace=3)

    def clear(self, run_id: str) -> None:
        self.stop(run_id)
        remove_folder(self._folder(run_id))

    def _environment(
        self, spec: TrainingSpec, rank: int, secrets: Mapping[str, str]
    ) -> dict[str, str]:
        each, processes = spec.finetune.processes_per_node, spec.finetune.processes
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(processes))))
        return {
            "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // processes)),
            **inherited(secrets),
            **self._home.environment,
            # Or every node would take the first cards.
            "CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[rank * each :][:each]),
            # If this process was given GPUs, a node sees only its own share of them.
            GIVEN_GPUS_VARIABLE: str(each if given_gpu_count() else 0),
            JOB_VARIABLE: str(self._folder(spec.run_id)),
        }

    def _nodes(self, run_id: str) -> dict[int, Detached]:
        records = self._folder(run_id).glob("*.process")
        return {int(path.stem): node for path in records if (node := Detached.recorded(path))}

    def _folder(self, run_id: str) -> Path:
        return self._scratch / f"finetune-{run_id}"
