"""A finetune file's fields. Their descriptions are the labels of the run form in the Prefect UI."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from audition.inputs.fields import Lowered, Text, TypedSettings, mistake, spelt
from audition.submission import FormatterChoice, Submission
from audition.submission.location import checked_location, with_hub_url_split
from audition.training.locations import checked_dataset, checked_output
from audition.training.trainer_names import TRAINING_NAMES

Objective = Literal["sft", "dpo", "reward"]
LauncherName = Literal["local", "kubernetes", "slurm"]

DEFAULT_MAX_LENGTH = 1024

_Name = Annotated[Text, Field(max_length=200), spelt(r"[ -~]+", "one plain line", "Correct it.")]
_Path = Annotated[Text, Field(max_length=1000)]


class _Tidy(TypedSettings):
    blank_texts = ("", "None")

    @model_validator(mode="before")
    @classmethod
    def _trimmed(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v.strip() if isinstance(v, str) else v for k, v in data.items()}


class Lora(_Tidy):
    """The adapter that is trained, and then merged into the base."""

    r: int = Field(16, ge=1, le=1024, description="The adapter's rank.")
    alpha: int = Field(32, ge=1, le=65_536, description="The update is scaled by alpha / r.")
    dropout: float = Field(
        0.05, ge=0, lt=1, description="Dropout on the adapter's input. `dpo` and `reward` use none."
    )
    target_modules: list[_Name] | None = Field(
        None,
        min_length=1,
        description="The layers to adapt, such as `q_proj`. Left out: every linear layer but the "
        "head and the experts.",
    )

    @field_validator("target_modules", mode="before")
    @classmethod
    def _text_is_a_list(cls, value: Any) -> Any:
        if value in ("all-linear", ["all-linear"]):
            return None
        return value.replace(",", " ").split() if isinstance(value, str) else value


class Optimizer(_Tidy):
    """AdamW, and the batches that it sees."""

    learning_rate: float = Field(2e-4, gt=0, le=1, description="The peak rate, after the warm-up.")
    schedule: Annotated[Literal["cosine", "linear", "constant"], Lowered] = Field(
        "cosine", description="How the learning rate falls."
    )
    warmup_steps: int = Field(0, ge=0, description="Steps over which the learning rate rises.")
    weight_decay: float = Field(0.0, ge=0, le=1, description="AdamW's decoupled weight decay.")
    max_grad_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this.")
    batch_size: int = Field(4, ge=1, le=4096, description="Examples in one pass of one process.")
    gradient_accumulation_steps: int = Field(1, ge=1, le=4096, description="Passes in a step.")
    gradient_checkpointing: bool = Field(
        False, description="Saves memory by computing each layer twice."
    )


class Finetune(_Tidy):
    """A model to fine-tune, on what, and where the result goes."""

    foreign_names = TRAINING_NAMES

    base_model: Annotated[_Path, AfterValidator(checked_location)] = Field(
        description="An unquantized model: a Hub repo id such as owner/name, its Hub address, or a "
        "folder's full path. Of a multimodal one, the text model is tuned."
    )
    revision: _Name = Field("main", description="The base's branch, tag or commit; pinned once.")
    hub_token_block: _Name | None = Field(
        None, description="For private repos: the name of a Secret block that holds a Hub token."
    )
    dataset: Annotated[_Path, AfterValidator(checked_dataset)] = Field(
        description="A JSONL, JSON, CSV, TSV or Parquet file (a full path or a URI in the store), "
        "a folder of them, or a Hub data set."
    )
    dataset_revision: _Name = Field("main", description="A Hub data set's branch, tag or commit.")
    dataset_subset: _Name | None = Field(None, description="A Hub data set's configuration.")
    dataset_split: _Name = Field("train", description="A Hub data set's split.")
    output_dir: Annotated[_Path, AfterValidator(checked_output)] | None = Field(
        None,
        description="Where the result goes: a new or empty folder that is no mount point, or an "
        "unused URI in the store. Left out: the store.",
    )
    objective: Annotated[Objective, Lowered] = Field(
        "sft", description="`sft` learns from dialogues; `dpo` and `reward` from preference pairs."
    )
    formatter: FormatterChoice | None = Field(
        None,
        description="The prompt format to train in, as in a submission. The result is served in "
        "it. Left out: the base's own.",
    )
    max_length: int | None = Field(
        None,
        ge=16,
        description="The most tokens in an example. A reply may take three quarters, or more after "
        "a short prompt, and is then cut. Left out: 1024, or the model's context.",
    )
    held_out_share: float = Field(
        0.05, gt=0, le=0.5, description="The share of rows that is measured, and not trained on."
    )
    max_held_out: int = Field(500, ge=1, le=100_000, description="The most rows to hold out.")
    skip_bad_rows: bool = Field(False, description="Leave faulty rows out instead of refusing.")
    load_in_bits: Literal[4, 8] | None = Field(
        None,
        description="Hold the frozen base's linear layers in 4 bits (NF4) or 8. A mixture's "
        "experts stay unquantized, as everything does if this is left out.",
    )
    launcher: Annotated[LauncherName, Lowered] | None = Field(
        None, description="Where to train. Left out: `kubernetes` on a cluster, and else `local`."
    )
    nodes: int = Field(1, ge=1, le=1024, description="The machines or pods to train on.")
    processes_per_node: int = Field(
        1,
        ge=1,
        le=64,
        description="Processes on each node. Each takes a GPU, and holds the whole model.",
    )
    max_steps: int | None = Field(
        None, ge=1, description="The steps to train for. Left out: one pass over the data."
    )
    checkpoint_steps: int = Field(100, ge=1, description="Steps between checkpoints.")
    max_shard_gb: float = Field(10, gt=0, le=50, description="The largest weights file to write.")
    seed: int = Field(0, ge=0, lt=2**31, description="Decides the held-out rows and the order.")
    dpo_beta: float = Field(0.1, gt=0, description="Higher keeps `dpo` closer to the base.")
    lora: Lora = Field(default_factory=Lora, description="The adapter that is trained.")
    optimizer: Optimizer = Field(default_factory=Optimizer, description="AdamW, and its batches.")
    submit: dict[str, Any] | None = Field(
        None,
        description="Deploy the result with these submission fields. It becomes `model_repo` or, "
        "for `reward`, the `reward_repo` of the `model_repo` given here.",
    )

    @model_validator(mode="before")
    @classmethod
    def _pasted_address_apart(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return with_hub_url_split(data, "base_model", "revision")

    @field_validator("hub_token_block")
    @classmethod
    def _is_not_a_token(cls, name: str | None) -> str | None:
        return Submission._is_not_a_token(name)

    @field_validator("load_in_bits", mode="before")
    @classmethod
    def _bits_as_typed(cls, value: Any) -> Any:
        spellings = {"4": 4, "8": 8, "none": None}
        return spellings.get(value.lower(), value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _can_be_submitted(self) -> Self:
        if self.submit is None:
            return self
        repo, revision, formatter = self._result_fields
        if taken := [name for name in (repo, revision) if self.submit.get(name)]:
            raise mistake(
                f"sets `submit.{taken[0]}`, which is where the fine-tuned model goes", "Remove it."
            )
        try:
            submission = Submission.model_validate(self.submission_fields("owner/name"))
        except ValidationError:
            return self  # `read_finetune` reports these, each by its name.
        if self.formatter and getattr(submission, formatter) != self.formatter:
            raise mistake(
                f"would train with one formatter and serve with another, `submit.{formatter}`",
                f"Set `formatter` at the top level, and remove `submit.{formatter}`.",
            )
        return self

    def chosen_formatter(self, bases_formatter: FormatterChoice) -> FormatterChoice:
        """The formatter to train in: `formatter`, else `submit`'s, else the base's."""
        formatter = self.formatter
        if not formatter and self.submit:
            submission = Submission.model_validate(self.submission_fields("owner/name"))
            formatter = getattr(submission, self._result_fields[2])
        return formatter or bases_formatter

    def resolved(self, bases_formatter: FormatterChoice) -> Self:
        return self.model_copy(update={"formatter": self.chosen_formatter(bases_formatter)})

    def submission_fields(self, location: str) -> dict[str, Any]:
        """`submit`, with the result at `location` and the formatter that it was trained with."""
        repo, _, formatter = self._result_fields
        trained = self.model_dump(mode="json", include={"formatter"})["formatter"]
        given = {name: value for name, value in (self.submit or {}).items() if value is not None}
        return {formatter: trained, **given, repo: location}

    @property
    def processes(self) -> int:
        return self.nodes * self.processes_per_node

    @property
    def _result_fields(self) -> tuple[str, str, str]:
        if self.objective == "reward":
            return "reward_repo", "reward_revision", "reward_formatter"
        return "model_repo", "revision", "formatter"
