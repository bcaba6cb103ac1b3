"""A submission's fields. Their descriptions are the labels of the run form in the Prefect UI."""

import unicodedata
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from audition.inputs.fields import Lowered, Text, Typed, mistake
from audition.submission.formatter import FormatterChoice
from audition.submission.generation import GenerationSettings
from audition.submission.location import checked_location, checked_reward, with_hub_url_split
from audition.submission.sampling_names import SAMPLING_NAMES

Quantization = Literal["w8", "w4", "gptq-w4", "none"]
SamplingField = Literal[
    "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty"
]

REVISION_FIELDS = {"model_repo": "revision", "reward_repo": "reward_revision"}


def _one_line(text: str) -> str:
    if any(unicodedata.category(char) in ("Cc", "Zl", "Zp") for char in text):
        raise mistake("holds a line break or a control character", "Keep it to one plain line.")
    return text


_Name = Annotated[Text, Field(max_length=200), AfterValidator(_one_line)]
_Location = Annotated[Text, Field(max_length=1000), AfterValidator(checked_location)]
_Reward = Annotated[Text, Field(max_length=1000), AfterValidator(checked_reward)]


class Submission(Typed):
    """A chat model, and how to serve it."""

    foreign_names = SAMPLING_NAMES

    model_repo: _Location = Field(
        description="A Hub repo id such as owner/name, its Hub address, a folder's full path, or "
        "a URI in the store."
    )
    revision: _Name = Field("main", description="A branch, tag or commit, pinned at preflight.")
    model_name: _Name | None = Field(None, description="A name to show. Left out: the id.")
    developer_uid: _Name | None = Field(None, description="Who submits it. Left out: the caller.")
    hub_token_block: _Name | None = Field(
        None, description="For a private repo: the name of a Secret block that holds a Hub token."
    )
    gpu_class: _Name | None = Field(
        None,
        description="On Kubernetes, one of the operator's GPU classes. Left out: the smallest that "
        "fits.",
    )
    gpu_count: int | None = Field(
        None, ge=1, le=64, description="GPUs for each replica. Left out: the fewest that fit."
    )
    reward_repo: _Reward | None = Field(
        None,
        description="A sequence classifier with one or two labels that ranks the candidates, or "
        "`house:NAME` for one of the operator's. Left out: the operator's default, if there is one "
        "and `best_of` is not 1. With none, one reply is drawn, unless `best_of` asks for more.",
    )
    reward_revision: _Name = Field(
        "main", description="The reward model's branch, tag or commit; for `house:NAME`, a version."
    )
    quantization: Annotated[Quantization, Lowered] = Field(
        "w8",
        description="Store the weights in 8 bits, in 4, in 4 with calibration, or as they are.",
    )
    formatter: FormatterChoice | None = Field(
        None,
        description="How a conversation becomes the model's input: a preset, or five templates. "
        "`tokenizer` is the model's own chat template. Left out: the format that Audition "
        "fine-tuned it in, else `tokenizer` if it has a template, else `pygmalion`.",
    )
    reward_formatter: FormatterChoice | None = Field(
        None,
        description="The reward model's formatter, chosen in the same way. With two labels it "
        "defaults to `pygmalion`, since trainers that use a chat template make one.",
    )
    generation_params: GenerationSettings = Field(
        default_factory=GenerationSettings, description="Sampling, stopping and token budgets."
    )
    request_overrides: list[SamplingField] = Field(
        default_factory=list,
        description="The sampling settings that a request on OpenAI's routes may change.",
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        """Trim spaces, treat empty text as left out, and take a pasted Hub address apart."""
        if not isinstance(data, dict):
            return data
        data = {k: v.strip() or None if isinstance(v, str) else v for k, v in data.items()}
        # How Python prints a field that is not set.
        data = {k: None if v == "None" and k != "quantization" else v for k, v in data.items()}
        for repo, revision in REVISION_FIELDS.items():
            data = with_hub_url_split(data, repo, revision)
        return data

    @field_validator("hub_token_block")
    @classmethod
    def _is_not_a_token(cls, name: str | None) -> str | None:
        if name and not all(char in "abcdefghijklmnopqrstuvwxyz0123456789-" for char in name):
            raise mistake(
                "is not a block's name, which has lower-case letters, digits and dashes",
                "Save the token as a Secret block in Prefect and give that block's name here.",
            )
        return name

    def fitted(self, context: int | None) -> "Submission":
        params = self.generation_params.fitted(context)
        return self.model_copy(update={"generation_params": params})
