"""Watches flow runs on this machine, where the runner ends each and reports how it has ended."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import psutil

from audition.base.errors import Failure
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.processes import Detached, flow_run_of, marked
from audition.checkpoint.recipe import Recipe
from audition.runtime.protocol import ActiveRun, ServiceFault, vanished

# For a run that the runner has taken up to get its process.
_START_SECONDS = 300


class LocalJobs:
    shares_scratch = True

    def __init__(self, home: Home) -> None:
        self._home = home

    def variables(self, recipe: Recipe, deadline_seconds: float) -> dict[str, Any]:
        return {}

    def trouble(self, run_id: str, *, ended: bool = False) -> ServiceFault | None:
        return None

    def recent_log(self, run_id: str) -> str:
        return ""

    def delete(self, run_id: str) -> None:
        pass

    def dead_runs(self, runs: Sequence[ActiveRun]) -> dict[str, Failure]:
        """Find the runs with no process. A work pool's may be elsewhere, and are left alone."""
        ours = [psutil.Process(), *marked(OWNER_VARIABLE, str(self._home.root))]
        living = set(map(flow_run_of, ours))
        runner = Detached.recorded(self._home.stack / "runner.json")
        process = runner and runner.process()
        too_old = max(time.time() - _START_SECONDS, process.create_time() if process else 0)
        return {
            run.run_id: vanished("process")
            for run in runs
            if not (run.pooled or run.run_id[-8:] in living)
            and (run.started or run.since.timestamp() < too_old)
        }

    def unfinished(self) -> Collection[str]:
        return ()

    def trainings(self, scratch: Path) -> Collection[str]:
        names = (folder.name for folder in scratch.glob("finetune-*"))
        return {name.removeprefix("finetune-").removeprefix("data-") for name in names}
