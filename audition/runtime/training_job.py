"""Follows a training job, or the job that prepares its data, to its end."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from audition.base.errors import Failure, TransientError
from audition.runtime.launchers.protocol import ENDED_FROM_OUTSIDE, Launcher
from audition.runtime.watch import Watch
from audition.training.data.handover import read_outcome
from audition.training.reports import Reports, TrainingResult
from audition.training.spec import PreparedData


def follow_job(
    launcher: Launcher, name: str, reports: Reports, watch: Watch, tick: Callable[[], float]
) -> TrainingResult | Failure:
    """Return the job's result, or the failure that best explains why it has none.

    `tick` is called at each poll. It returns the seconds that are left, or raises to end the wait.
    """
    while not (ending := watch.look(lambda: launcher.trouble(name))):
        # A rank can hang as it exits, and torchrun would wait five minutes for it, or for ever.
        with suppress(TransientError):
            if result := reports.result():
                return result
        time.sleep(min(launcher.poll_seconds, tick()))
    if result := reports.result():
        return result
    return ending if _came_from_outside(ending) else reports.failure() or ending


def follow_preparation(
    launcher: Launcher, name: str, request: Path, watch: Watch, tick: Callable[[], float]
) -> PreparedData | Failure:
    """Return the data that the job has prepared, or why it has not. `tick` is as above."""
    try:
        while not (ending := watch.look(lambda: launcher.trouble(name))):
            time.sleep(min(launcher.poll_seconds, tick()))
    finally:
        with suppress(TransientError):  # An outage must not hide that it was cancelled.
            launcher.stop(name)
    outcome = read_outcome(request)
    if ending.code == "cancelled":  # Even at its last moment, or the training would follow.
        return ending
    return outcome or ending


def _came_from_outside(ending: Failure) -> bool:
    """Whether the job was killed, in which case its ranks report no more than a lost peer."""
    return ending.kind == "platform" or ending.code in ENDED_FROM_OUTSIDE
