"""The stages that Slurm needs: its login nodes may not compute, and its other nodes are offline."""

import logging
from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import Failure
from audition.blocks import SlurmJobs, current_storage
from audition.runtime.launchers.slurm import SlurmLauncher, preparation_id
from audition.runtime.training_job import follow_preparation
from audition.runtime.watch import Watch
from audition.submission.policy import MAX_TRAIN_SECONDS
from audition.tasks.finetune_data import prepared_spec
from audition.tasks.finetune_report import say
from audition.tasks.finetune_run import FinetuneRun
from audition.tasks.stage import MINUTE, retrying
from audition.tasks.termination import end_if_told_to
from audition.training.base_model import fetch_base
from audition.training.data.handover import write_request
from audition.training.data.preparing import Preparation
from audition.training.reports import Reports
from audition.training.spec import PinnedBase, PreparedData, TrainingSpec


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MAX_TRAIN_SECONDS + 30 * MINUTE)
def prepare_data_in_job(run: FinetuneRun, base: PinnedBase) -> TrainingSpec:
    return prepared_spec(run, base, partial(_tokenize_in_job, run))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=12 * 60 * MINUTE)
def stage_base(run: FinetuneRun, spec: TrainingSpec) -> None:
    """Fetch one copy of the base to where every node reads it, before any of them is asked for."""
    if not Reports.of(spec, current_storage().store()).result():
        say(f"Fetching {spec.base.location} for the nodes.")
        fetch_base(spec.base, run.access(), _launcher().folder(run.name))


def _tokenize_in_job(run: FinetuneRun, preparation: Preparation) -> PreparedData:
    launcher, name = _launcher(), preparation_id(run.name)
    request, watch = write_request(preparation), Watch(partial(say, level=logging.WARNING))
    say("Preparing the data in a job of its own.")
    launcher.start_preparation(run.name, request, run.seconds_left(watch))

    def tick() -> float:
        end_if_told_to()
        return run.seconds_left(watch)

    outcome = follow_preparation(launcher, name, request, watch, tick)
    if not isinstance(outcome, Failure):
        return outcome
    if outcome.kind != "refused" and (lines := launcher.recent_log(name)):
        say(f"The job's last lines:\n{lines}", logging.WARNING)
    raise outcome.exception()


def _launcher() -> SlurmLauncher:
    return SlurmLauncher(SlurmJobs.current(), current_storage().scratch())
