"""What vLLM has to be told about a stored model, and the check that it will load it whole."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import safe_open

from audition.base.errors import PermanentError, listed
from audition.checkpoint.reading.architecture import Architecture, context_length


@dataclass(frozen=True)
class VllmArtifact:
    folder: Path
    config_changes: dict[str, Any] = field(default_factory=dict)
    """What makes vLLM read the config as transformers and preflight do."""
    is_recurrent: bool = False
    most_tokens: int | None = None
    """The positions that vLLM's rope covers, which may be fewer than the model's context."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Describe an artifact, or refuse one that vLLM would serve with a weight unfilled."""
        config = json.loads((folder / "config.json").read_bytes())
        architecture = Architecture("the stored model", config, "model")
        if stand_ins := architecture.tied_stand_ins(_tensor_names(folder)):
            raise PermanentError(
                "tensor_missing",
                f"The stored model has {listed(stand_ins)} in place of "
                f"{listed(stand_ins.values())}, which vLLM would leave unfilled.",
                "Submit the repo again. Converting it anew repairs that.",
            )
        # A stored config may name a bare model, for which it would serve embeddings.
        changes: dict[str, Any] = {"architectures": [architecture.class_name]}
        # Or it takes the least of the config's lengths, and leaves out a YaRN rope's factor.
        if context := context_length(architecture.config):
            changes["model_max_length"] = context
        return cls(folder, changes, architecture.is_recurrent, _rope_positions(architecture.config))

    def tokens_within(self, bucket: int) -> int:
        """Return the length to start vLLM with. It refuses one above the model's."""
        limits = (bucket, self.config_changes.get("model_max_length"), self.most_tokens)
        return int(min(filter(None, limits)))

    def refuse_more_than_it_covers(self, tokens: int) -> None:
        """Refuse such budgets. vLLM would start, and then read past the end of its rope's table."""
        if self.most_tokens and tokens > self.most_tokens:
            raise PermanentError(
                "context_exceeded",
                f"The token budgets come to {tokens:,}, and vLLM computes this model's rope for "
                f"only {self.most_tokens:,} positions.",
                "Resubmit with a lower `max_input_tokens`.",
            )


def _rope_positions(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "dynamic":
        return int(config.max_position_embeddings)
    if rope.get("rope_type") == "yarn" and rope.get("factor"):
        return int(rope["original_max_position_embeddings"] * rope["factor"])
    return None


def _tensor_names(folder: Path) -> list[str]:
    names: list[str] = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            names += file.keys()
    return names
