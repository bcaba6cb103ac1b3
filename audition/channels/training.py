"""Words the fine-tune that `improve` starts, and the challenger that it submits."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from audition.base.errors import RefusedError, listed
from audition.checkpoint.checking.labels import OPEN_TURN, Labels
from audition.records import Record
from audition.records.rewards import HouseReward
from audition.submission import Submission
from audition.submission.location import HOUSE, is_repo_id
from audition.submission.reading import changed
from audition.training.reading import read_finetune
from audition.training.settings import Finetune

DEFAULT_BASE = "openai-community/gpt2"
# A new head learns nothing from a hundred pairs in 60 steps at a finetune file's usual rate.
_PASSES, _LEAST_STEPS = 2, 120
_OPTIMIZER = {"optimizer.learning_rate": 1e-3, "optimizer.warmup_steps": 10}
_DECIDED = ("dataset", "objective", "output_dir", "submit")
_STAND_INS = {"base_model": DEFAULT_BASE, "dataset": "owner/name", "objective": "reward"}


def checked_training(changes: Mapping[str, Any], *, hub_only: bool = False) -> dict[str, Any]:
    """Check fields of a finetune file, by name or dotted path, and return them as JSON."""
    fields: dict[str, Any] = {}
    for path, value in changes.items():
        fields = changed(fields, path.split("."), value)
    if taken := [name for name in fields if name in _DECIDED]:
        raise RefusedError(
            "invalid_field", f"`improve` decides {listed(taken)} itself.", "Leave that out."
        )
    if hub_only:
        _refuse_the_operators_rights(fields)
    finetune = read_finetune(_STAND_INS | fields)
    given = finetune.model_dump(mode="json", exclude_unset=True)
    return {
        name: value for name, value in given.items() if name in fields or name not in _STAND_INS
    }


def _refuse_the_operators_rights(fields: Mapping[str, Any]) -> None:
    """Refuse a folder or a Secret block. A fine-tune's reader would look for either."""
    base = str(fields.get("base_model") or DEFAULT_BASE).strip()
    if fields.get("hub_token_block") or not is_repo_id(base) or Path(base).exists():
        raise RefusedError(
            "hub_only",
            "Through a gateway, `base_model` is a Hub repo's id, and no Secret block can be named.",
            "Write `owner/name`, or run it on the installation's own machine.",
        )


def can_be_trained_further(reward_folder: Path) -> bool:
    """Whether a stored reward model scores as a fine-tune of it would be trained to."""
    config = json.loads((reward_folder / "config.json").read_bytes())
    is_plain = not (config.get(OPEN_TURN) or config.get("quantization_config"))
    return is_plain and Labels.of(config).weights == (1,)


def finetune_for(
    dataset: str, pairs: int, start_from: Record | None, training: Mapping[str, Any]
) -> Finetune:
    """Make the fine-tune. Unless `training` names a base, it carries on from a model's reward."""
    fields: dict[str, Any] = _STAND_INS | {"dataset": dataset}
    if start_from and "base_model" not in training:
        formatter = start_from.submission.model_dump(mode="json")["reward_formatter"]
        fields |= {"base_model": start_from.reward_artifact_uri, "formatter": formatter}
    finetune = read_finetune(fields | checked_training({**_OPTIMIZER, **training}))
    optimizer = finetune.optimizer
    each_step = optimizer.batch_size * optimizer.gradient_accumulation_steps * finetune.processes
    steps = finetune.max_steps or max(_LEAST_STEPS, math.ceil(_PASSES * pairs / each_step))
    return finetune.model_copy(update={"max_steps": steps})


def reward_name(channel: str) -> str:
    return f"{channel}-improved"


def challenger_of(champion: Record, submitted: Submission, reward: HouseReward) -> Submission:
    """Return the champion as it was submitted, on its own commit, with another reward model."""
    params = submitted.generation_params
    return submitted.model_copy(
        update={
            "revision": champion.commit or submitted.revision,
            "model_name": None,
            "developer_uid": None,
            "reward_repo": HOUSE + reward.name,
            "reward_revision": reward.version,
            "reward_formatter": None,
            "generation_params": params.model_copy(
                update={"best_of": None if params.best_of == 1 else params.best_of}
            ),
        }
    )
