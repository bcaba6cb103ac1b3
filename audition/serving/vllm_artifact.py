"""What vLLM has to be told about a stored model, and the check that it will load it whole."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors import safe_open

from audition.base.errors import PermanentError, listed
from audition.checkpoint.reading.architecture import Architecture


@dataclass(frozen=True)
class VllmArtifact:
    folder: Path
    class_name: str
    """The causal class that transformers would load it as."""
    is_recurrent: bool = False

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
        return cls(folder, architecture.class_name, architecture.is_recurrent)


def _tensor_names(folder: Path) -> list[str]:
    names: list[str] = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            names += file.keys()
    return names
