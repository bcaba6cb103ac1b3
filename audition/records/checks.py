"""What a developer learns of a submission before deploying it."""

from typing import Any, Literal

from audition.records.data import Data
from audition.records.submission import CheckReport

# The keys of what a run of `check` publishes.
VERDICT_ARTIFACT, REPOS_ARTIFACT = "check", "check-repos"


class StartedCheck(Data):
    check_id: str


class CheckProgress(Data):
    state: Literal["running", "done"]
    report: CheckReport | None = None


class CheckVerdict(Data):
    """What a run of `check` has found. It leaves out the quota, which can change afterwards."""

    report: CheckReport
    submissions: int = 1
    """How many submissions it stands for: one, or a sweep's combinations."""


class Preview(Data):
    """The prompt that a submission's service would build for a request."""

    model_input: str
    input_tokens: int | None
    """None through a gateway, which has no tokenizer. There the prompt is shown uncut, and a note
    says if the service may cut it."""
    reward_input: str | None
    """What the reward model would score, uncut, with `[reply]` for a candidate."""
    notes: list[str]


class PastedFields(Data):
    """The fields that a pasted submission file gives, ready to be submitted."""

    fields: dict[str, Any]
    notes: list[str]
