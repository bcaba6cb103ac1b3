"""Follows a training job to its end."""

import time
from collections.abc import Callable
from contextlib import suppress

from audition.base.errors import Failure, TransientError
from audition.runtime.launchers.protocol import Launcher
from audition.runtime.watch import Watch
from audition.training.reports import Reports, TrainingResult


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
    # If the platform has killed a pod, the other ranks report no more than a lost peer.
    return ending if ending.kind == "platform" else reports.failure() or ending
