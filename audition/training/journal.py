"""A job's log and progress. Only the first rank's are printed and stored."""

import time
from contextlib import suppress

from audition.base.errors import TransientError, redact
from audition.training.reports import Progress, Reports, Stage

_REPORT_SECONDS = 2.0


class TrainingLog:
    def __init__(self, reports: Reports, steps: int, *, speaks: bool) -> None:
        self._reports, self._speaks, self._reported_at = reports, speaks, 0.0
        earlier = reports.progress() if speaks else None
        self.progress = Progress(steps=steps)
        if earlier:
            self.progress = earlier.model_copy(update={"stage": "loading", "steps": steps})

    def say(self, line: str, stage: Stage | None = None) -> None:
        self.progress.stage = stage or self.progress.stage
        self.progress.lines.append(redact(line))
        if self._speaks:
            print(self.progress.lines[-1], flush=True)
        self._report()

    def advance(self, step: int) -> None:
        self.progress.step = step
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._report()

    def _report(self) -> None:
        if self._speaks:
            with suppress(TransientError):  # The next report has it all.
                self._reports.record(self.progress)
        self._reported_at = time.monotonic()
