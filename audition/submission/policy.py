"""The limits and deadlines of a deploy. The policy block stores them."""

from typing import Annotated

from pydantic import BaseModel, Field

from audition.base.errors import PermanentError
from audition.inputs.fields import spelt
from audition.submission.location import HOUSE

POLICY_BLOCK = "audition-policy"

# The tasks' own deadlines, which a setting has to stay within.
MAX_CONVERT_SECONDS = 24 * 3600
MAX_READY_SECONDS = 2 * 3600
MAX_STRESS_SECONDS = 2 * 3600
MAX_TRAIN_SECONDS = 30 * 24 * 3600

_RewardName = Annotated[
    str,
    spelt(
        r"(house:)?[a-z0-9][a-z0-9._-]*|",
        "the name of a reward model",
        "Give one that `audition reward list` shows. `audition reward set` names one.",
    ),
]


class Policy(BaseModel):
    max_download_gb: float = Field(
        default=300, gt=0, description="Refuse a submission whose files are larger than this."
    )
    convert_deadline_seconds: float = Field(
        default=4 * 3600,
        gt=0,
        le=MAX_CONVERT_SECONDS,
        description="How long a deploy waits for a conversion, time in the queue included.",
    )
    ready_deadline_seconds: float = Field(
        default=900,
        gt=0,
        le=MAX_READY_SECONDS,
        description="How long a service may take to load its models.",
    )
    train_deadline_seconds: float = Field(
        default=48 * 3600,
        gt=0,
        le=MAX_TRAIN_SECONDS,
        description="How long a fine-tune may train, its retries and time in a queue included.",
    )
    stress_requests: int = Field(
        default=5, ge=1, le=1000, description="Chat requests in the stress check, after a warm-up."
    )
    max_latency_seconds: float = Field(
        default=60,
        gt=0,
        description="Fail a deploy whose mean latency in the stress check is over this. A request "
        "that takes three times this, and over a minute, counts as failed.",
    )
    max_kl_w8: float = Field(
        default=0.02, ge=0, description="The quality gate for w8: the most mean KL from the source."
    )
    max_kl_w4: float = Field(default=0.5, ge=0, description="The same limit, for w4.")
    max_kl_gptq_w4: float = Field(default=0.35, ge=0, description="The same limit, for gptq-w4.")
    calibration_file: str | None = Field(
        default=None,
        description="For gptq-w4: the full path of up to 8 MiB of chat requests, as JSONL or a "
        "JSON array. On Kubernetes it must be in the flows image. Left out: 32 model-written "
        "conversations.",
    )
    calibration_tokens: int = Field(
        default=512, ge=16, description="For gptq-w4: the most tokens used of each conversation."
    )
    default_reward: _RewardName | None = Field(
        default=None,
        description="A name from `audition reward set`. It ranks for each new submission that has "
        "no `reward_repo`, unless that asks for `best_of: 1`.",
    )

    @property
    def default_reward_repo(self) -> str | None:
        return HOUSE + self.default_reward.removeprefix(HOUSE) if self.default_reward else None

    def enforce_quality(self, profile: str, mean_kl: float) -> None:
        limit, gentler = {
            "w8": (self.max_kl_w8, "`none`"),
            "w4": (self.max_kl_w4, "`gptq-w4` or `w8`"),
            "gptq-w4": (self.max_kl_gptq_w4, "`w8`"),
        }[profile]
        if mean_kl > limit:
            raise PermanentError(
                "quality_too_low",
                f"Quantized to {profile}, the model's mean KL from its source is {mean_kl:.3g}, "
                f"and the limit is {limit:g}.",
                f"Resubmit with a gentler quantization: {gentler}.",
            )
