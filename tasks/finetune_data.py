"""Prepares a fine-tune's data, and fixes the spec that its job is given."""

import time

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks.current import current_storage
from audition.errors import RefusedError, listed
from audition.storage.folder import remove_folder
from audition.tasks.finetune_report import say
from audition.tasks.finetune_run import Run
from audition.tasks.stage import MINUTE, end_if_told_to, retrying
from audition.training.spec import Base, Prepared, TrainingSpec

_REPORT_SECONDS = 15


# The store is this stage's cache. Prefect's would not know that the data had been deleted.
@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=12 * 60 * MINUTE)
def prepare_data(run: Run, base: Base) -> TrainingSpec:
    storage, saved = current_storage(), run.saved_spec()
    data = saved.data if saved else _prepared(run, base)
    spec = TrainingSpec.of(
        run.name,
        run.finetune,
        base,
        data,
        storage.store(),
        storage.address(),
        run.access().endpoint,
    )
    if saved and saved.key != spec.key:
        before, free = dict(saved.finetune), ("launcher", "checkpoint_steps")
        changed = [name for name, now in spec.finetune if now != before[name] and name not in free]
        raise RefusedError(
            "cannot_resume",
            f"{run.name} began with other settings, which its checkpoints depend on: "
            f"{listed(changed)}.",
            "Change only `launcher`, `checkpoint_steps` and `submit`, or start afresh.",
        )
    run.save_spec(spec)
    run.may_have_a_job = True
    return spec


def _prepared(run: Run, base: Base) -> Prepared:
    from audition.training.preparing import prepare

    said_at = time.monotonic()

    def on_rows(count: int) -> None:
        nonlocal said_at
        end_if_told_to()
        if time.monotonic() > said_at + _REPORT_SECONDS:
            say(f"Prepared {count:,} rows so far.")
            said_at = time.monotonic()

    store, scratch = current_storage().store(), run.scratch()
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        data = prepare(run.finetune, base, run.access(), store, scratch, on_rows=on_rows)
    finally:
        remove_folder(scratch)
    for note in data.notes:
        say(note)
    say(
        f"{'Found' if data.cached else 'Prepared'} {data.train_examples:,} examples to train on "
        f"and {data.held_out_examples:,} to hold out, from {data.rows:,} rows."
    )
    return data
