"""The spec that tells a training job all it needs, since it has no registry and no Prefect."""

import hashlib
import math
from pathlib import Path
from typing import Any

from pydantic import Field

from audition.checkpoint.recipe import Plain, Role, SourceFile
from audition.storage import Store
from audition.storage.address import StoreAddress
from audition.submission import Formatter, FormatterChoice
from audition.submission.location import is_stored
from audition.training.settings import Finetune

SPEC_VARIABLE = "AUDITION_TRAINING_SPEC"
ENTRY_POINT = "audition.training"
RUNS_PREFIX = "finetunes/runs"
SPEC_FILE = "spec.json"


class PinnedBase(Plain):
    """The base model, pinned and found sound."""

    location: str
    commits: dict[str, str]
    key: str
    """A hash of its files."""
    role: Role
    parameter_count: int
    stored_bytes: int
    max_length: int
    side_files: list[SourceFile]
    """The files of its config and tokenizer."""
    tokenizer_changes: dict[str, Any]
    formatter: FormatterChoice = Formatter()
    """The formatter to train in if the fine-tune names none. Absent, it means `pygmalion`."""
    notes: list[str] = Field(default_factory=list)


class PreparedData(Plain):
    """A data set as tokens, in the store while its fine-tune runs."""

    key: str
    """A hash of the data set's files, and of all that decides how they are prepared."""
    uri: str
    commit: str | None = None
    """The data set's commit, if it is on the Hub."""
    rows: int
    train_examples: int
    held_out_examples: int
    tokens: int
    stored_bytes: int
    notes: list[str] = Field(default_factory=list)


class TrainingSpec(Plain):
    run_id: str
    finetune: Finetune
    base: PinnedBase
    data: PreparedData
    work_uri: str
    """Where the checkpoints and the job's reports are stored."""
    output_uri: str
    store: StoreAddress = StoreAddress()
    hub_endpoint: str | None = None

    @classmethod
    def of(
        cls,
        run_id: str,
        finetune: Finetune,
        base: PinnedBase,
        data: PreparedData,
        store: Store,
        address: StoreAddress,
        hub_endpoint: str | None = None,
    ) -> "TrainingSpec":
        return cls(
            run_id=run_id,
            finetune=finetune.resolved(base.formatter).model_copy(update={"submit": None}),
            base=base,
            data=data,
            work_uri=store.uri(work_prefix(run_id)),
            output_uri=output_uri(finetune, run_id, store),
            store=address,
            hub_endpoint=hub_endpoint,
        )

    @property
    def role(self) -> Role:
        """The role of the trained model."""
        return "reward" if self.finetune.objective == "reward" else "model"

    @property
    def formatter(self) -> FormatterChoice:
        return self.finetune.formatter or self.base.formatter

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The sources for the result's manifest, from which preflight reads its prompt format."""
        formatter = self.finetune.model_dump(mode="json", include={"formatter"})
        base = {"base_model": self.base.location, "commits": self.base.commits}
        return [
            {**base, **formatter, "closes_turns": True},
            {"dataset": self.finetune.dataset, "key": self.data.key},
        ]

    @property
    def steps(self) -> int:
        optimizer = self.finetune.optimizer
        each = optimizer.batch_size * optimizer.gradient_accumulation_steps
        one_pass = math.ceil(self.data.train_examples / (each * self.finetune.processes))
        return self.finetune.max_steps or one_pass

    @property
    def key(self) -> str:
        """A hash that marks checkpoints and output as made by this run, with these settings."""
        settings = self.finetune.model_dump_json(exclude={"launcher", "checkpoint_steps"})
        identity = (self.run_id, self.base.key, self.data.key, settings)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def output_uri(finetune: Finetune, run_id: str, store: Store) -> str:
    if finetune.output_dir is None:
        return store.uri(f"finetunes/models/{run_id}")
    place = finetune.output_dir
    return place if is_stored(place) else Path(place).as_uri()


def work_prefix(run_id: str) -> str:
    return f"{RUNS_PREFIX}/{run_id}"
