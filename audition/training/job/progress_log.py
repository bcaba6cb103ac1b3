"""Keeps a job's log and progress. Only the first rank prints and stores them."""

import time
from contextlib import suppress

from audition.base.errors import TransientError
from audition.base.redaction import redact
from audition.training.reports import Reports, TrainingProgress, TrainingStage

_REPORT_SECONDS = 2.0


class TrainingLog:
    def __init__(self, reports: Reports, steps: int, *, is_first_rank: bool) -> None:
        self._reports, self._is_first_rank, self._reported_at = reports, is_first_rank, 0.0
        earlier = reports.progress() if is_first_rank else None
        self.progress = TrainingProgress(steps=steps)
        if earlier:
            self.progress = earlier.model_copy(update={"stage": "loading", "steps": steps})

    def say(self, line: str, stage: TrainingStage | None = None) -> None:
        self.progress.stage = stage or self.progress.stage
        self.progress.lines.append(redact(line))
        if self._is_first_rank:
            print(self.progress.lines[-1], flush=True)
        self._report()

    def advance(self, step: int) -> None:
        self.progress.step = step
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._report()

    def _report(self) -> None:
        if self._is_first_rank:
            with suppress(TransientError):  # The next report has it all.
                self._reports.record(self.progress)
        self._reported_at = time.monotonic()
