"""A finetune run's working state, which its tasks share, and the clean-up when it fails."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State
from pydantic import ValidationError

from audition.base.errors import RefusedError
from audition.base.naming import slug
from audition.blocks import HubCredentials
from audition.blocks.current import current_storage
from audition.blocks.launching import current_launcher
from audition.checkpoint.reading.source import HubAccess
from audition.records.finetune import Finetuned
from audition.storage.folder import remove_folder
from audition.tasks.finetune_report import publish_outcome, say
from audition.tasks.report import name_run
from audition.tasks.stage import MINUTE, end_if_told_to, explained, retrying
from audition.training.places import Place
from audition.training.run_data import data_place, delete_shared_data
from audition.training.settings import Finetune
from audition.training.spec import SPEC_FILE, TrainingSpec, work_prefix


class FinetuneRun:
    def __init__(self, finetune: Finetune, flow_run_id: str, resume: str | None) -> None:
        self.finetune, self.flow_run_id = finetune, flow_run_id
        self.resume = (resume or "").strip()
        base = slug(Path(finetune.base_model).name)[:24].strip("-") or "model"
        self.name = self.resume or f"{base}-{flow_run_id[-8:]}"
        """Of its job, its checkpoints and, in the store, its result."""
        self.may_have_data = self.may_have_a_job = False
        self.output_dir: str | None = None
        """Once it is published, so that a run which fails later still says where it is."""

    def access(self) -> HubAccess:
        return HubCredentials.current().access(self.finetune.hub_token_block)

    def scratch(self) -> Path:
        return current_storage().scratch() / f"finetune-data-{self.name}"

    def data_place(self) -> Place:
        return data_place(current_storage().store(), self.name)

    def saved_spec(self) -> TrainingSpec | None:
        """What an earlier run pinned and prepared: one that is resumed, or whose pod was lost."""
        data = self._place().read(SPEC_FILE) if self._is_named_well() else None
        return TrainingSpec.model_validate_json(data) if data else None

    def save_spec(self, spec: TrainingSpec) -> None:
        self._place().write(SPEC_FILE, spec.model_dump_json())

    def clear(self) -> None:
        """Leave no job, no scratch and no prepared data. Checkpoints stay."""
        if not self._is_named_well():
            return
        try:
            with suppress(RefusedError):  # There is no such launcher, and so no job.
                current_launcher(self.finetune.launcher).clear(self.name)
        finally:
            remove_folder(self.scratch())
            self.data_place().delete()
            delete_shared_data(current_storage().store())

    def _place(self) -> Place:
        return Place(current_storage().store(), work_prefix(self.name))

    def _is_named_well(self) -> bool:
        return re.fullmatch(r"[a-z0-9][a-z0-9-]{0,23}-[0-9a-f]{8}", self.name) is not None


@contextmanager
def finetuning(finetune: Finetune, resume: str | None) -> Iterator[FinetuneRun]:
    run = FinetuneRun(finetune, str(runtime.flow_run.id), resume)
    name_run(run.name, return_state=True)
    # Not `finally`: a run whose pod is deleted goes on in another, and finds its job at work.
    try:
        yield run
    except Exception as cause:
        end_if_told_to()
        failure = explained(cause).failure
        if run.may_have_data or run.may_have_a_job:
            clear_finetune(run, return_state=True)
        if run.may_have_a_job:
            say(f"Any checkpoints are kept, for `--resume {run.name}`.", logging.WARNING)
        outcome = Finetuned(
            flow_run_id=run.flow_run_id, name=run.name, output_dir=run.output_dir, error=failure
        )
        publish_outcome(outcome, return_state=True)
        raise


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def clear_finetune(run: FinetuneRun) -> None:
    run.clear()


def clear_interrupted(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """The hook for a run that was cancelled or has crashed, and so cannot clean up itself."""
    with suppress(ValidationError):  # It never started.
        finetune = Finetune.model_validate(flow_run.parameters.get("settings"))
        FinetuneRun(finetune, str(flow_run.id), flow_run.parameters.get("resume")).clear()
