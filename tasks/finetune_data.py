"""Prepares a fine-tune's data, and fixes the spec that its job is given."""

import time
from collections.abc import Callable

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks import current_storage
from audition.storage.folder import remove_folder
from audition.tasks.finetune_report import say
from audition.tasks.finetune_run import FinetuneRun
from audition.tasks.stage import MINUTE, retrying
from audition.tasks.termination import end_if_told_to
from audition.training.data.preparing import Preparation, prepare
from audition.training.data.retention import kept_data
from audition.training.reports import Reports
from audition.training.resuming import resumed_settings
from audition.training.settings import Finetune
from audition.training.spec import PinnedBase, PreparedData, TrainingSpec

_REPORT_SECONDS = 15

_InJob = Callable[[Preparation], PreparedData] | None


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=12 * 60 * MINUTE)
def prepare_data(run: FinetuneRun, base: PinnedBase) -> TrainingSpec:
    return prepared_spec(run, base)


def prepared_spec(run: FinetuneRun, base: PinnedBase, in_job: _InJob = None) -> TrainingSpec:
    """Prepare the data, unless the store has it, and save the spec."""
    storage, saved = current_storage(), run.saved_spec()
    finetune = resumed_settings(run.finetune, saved) if saved else run.finetune
    run.may_have_data = True
    try:
        data = _left_over(run, saved) or _prepared(run, finetune, base, saved, in_job)
    finally:
        remove_folder(run.scratch())
    spec = TrainingSpec.of(
        run.name, finetune, base, data, storage.store(), storage.address(), run.access().endpoint
    )
    run.save_spec(spec)
    run.may_have_a_job = True
    return spec


def _left_over(run: FinetuneRun, saved: TrainingSpec | None) -> PreparedData | None:
    """Return a resumed run's data, unless it must be prepared again."""
    if not saved:
        return None
    place = run.data_place()
    if Reports.of(saved, place.store).result():  # It has trained, and reads no data again.
        return saved.data.model_copy(update={"uri": place.uri})
    return kept_data(saved.data, place, run.access(), run.scratch())


def _prepared(
    run: FinetuneRun,
    finetune: Finetune,
    base: PinnedBase,
    saved: TrainingSpec | None,
    in_job: _InJob,
) -> PreparedData:
    said_at = time.monotonic()

    def on_rows(count: int) -> None:
        nonlocal said_at
        end_if_told_to()
        if time.monotonic() > said_at + _REPORT_SECONDS:
            say(f"Prepared {count:,} rows so far.")
            said_at = time.monotonic()

    earlier = saved.data if saved else None
    access, place, scratch = run.access(), run.data_place(), run.scratch()
    data = prepare(finetune, base, access, place, scratch, on_rows, earlier, in_job=in_job)
    for note in data.notes:
        say(note)
    say(
        f"Prepared {data.train_examples:,} examples to train on "
        f"and {data.held_out_examples:,} to hold out, from {data.rows:,} rows."
    )
    return data
