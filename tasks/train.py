"""Launches a training job and follows it. A retry launches it again, and it resumes."""

import logging
import time
from contextlib import suppress
from functools import cached_property, partial

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import Failure, PermanentError, TransientError
from audition.blocks import DeployPolicy
from audition.blocks.current import current_storage
from audition.blocks.launching import current_launcher
from audition.runtime.launchers.protocol import Launcher
from audition.submission.policy import MAX_TRAIN_SECONDS
from audition.tasks.finetune_report import Board, say
from audition.tasks.finetune_run import FinetuneRun
from audition.tasks.stage import MINUTE, end_if_told_to, retrying
from audition.tasks.watch import Watch
from audition.training.reports import Reports, Result
from audition.training.spec import TrainingSpec

_warn = partial(say, level=logging.WARNING)


class Training:
    """What lasts from one attempt to the next."""

    def __init__(self, run: FinetuneRun, spec: TrainingSpec) -> None:
        self.run, self.spec, self._began = run, spec, time.monotonic()

    @cached_property
    def reports(self) -> Reports:
        return Reports.of(self.spec, current_storage().store())

    @cached_property
    def board(self) -> Board:
        return Board(self.run.name, self.reports)

    @cached_property
    def _limit(self) -> float:
        return DeployPolicy.current().train_deadline_seconds

    def seconds_left(self, watch: Watch) -> float:
        if (left := self._began + self._limit - time.monotonic()) > 0:
            return left
        cause = f" {held_up.message}" if (held_up := watch.cause()) else ""
        raise PermanentError(
            "deadline_exceeded",
            f"The training was not finished within {self._limit:g} s.{cause}",
            "Resume it, or raise train_deadline_seconds in the policy block.",
        )

    def secrets(self) -> dict[str, str]:
        token = self.run.access().token
        return current_storage().key_variables() | ({"HF_TOKEN": token} if token else {})


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=MAX_TRAIN_SECONDS + 30 * MINUTE)
def train(training: Training) -> Result:
    reports, name = training.reports, training.run.name
    if result := reports.result():
        return result
    launcher = current_launcher(training.spec.finetune.launcher)
    ending = _run_job(training, launcher)
    if not isinstance(ending, Failure):
        launcher.clear(name)
        return ending
    reported = reports.failure()
    # The others report a pod that the platform has killed only as a lost peer.
    failure = ending if not reported or ending.kind == "platform" else reported
    if lines := launcher.recent_log(name):
        _warn(f"The job's last lines:\n{lines}")
    _warn(f"Attempt {runtime.task_run.run_count} failed: {failure.message}")
    launcher.stop(name)
    raise failure.exception()


def _run_job(training: Training, launcher: Launcher) -> Result | Failure:
    """Its result, or once it has ended with none, what to say if it has said nothing itself."""
    spec, board, watch = training.spec, training.board, Watch(_warn)
    training.reports.forget_failure()
    launcher.start(spec, training.seconds_left(watch), training.secrets())
    nodes, each = spec.finetune.nodes, spec.finetune.processes_per_node
    say(f"Launched the job (nodes: {nodes}, processes on each: {each}, steps: {spec.steps:,}).")
    while not (ending := watch.look(lambda: launcher.trouble(spec.run_id))):
        end_if_told_to()
        board.update()
        # A rank can hang as it exits, and torchrun would wait five minutes for it, or for ever.
        with suppress(TransientError):
            if result := training.reports.result():
                board.update(now=True)
                return result
        time.sleep(min(launcher.poll_seconds, training.seconds_left(watch)))
    board.update(now=True)
    return training.reports.result() or ending
