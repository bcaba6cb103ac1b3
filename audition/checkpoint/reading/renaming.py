"""Maps a checkpoint's tensor names to a model's and back, by transformers' own rules."""

from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)


class LoadTarget(NamedTuple):
    """The parameter that a tensor loads into. A `converter` takes it as its `part`-th input."""

    name: str
    converter: Any = None
    part: int = 0


class Renamer:
    def __init__(self, model: Any) -> None:
        self._model, self.state = model, model.state_dict()
        transforms = get_model_conversion_mapping(model)
        self._renamings = [t for t in transforms if isinstance(t, WeightRenaming)]
        self._converters = [t for t in transforms if isinstance(t, WeightConverter)]
        self._targets: dict[str, LoadTarget] = {}

    def target(self, name: str) -> LoadTarget:
        if name not in self._targets:
            self._targets[name] = self._target(name)
        return self._targets[name]

    def renamed(self, name: str) -> str:
        """Apply only the renamings, with no converter. The result need not name a parameter."""
        return rename_source_key(name, self._renamings, [])[0]

    def published(self, parameter: str) -> list[str]:
        """Return the names that `save_pretrained` gives a parameter, or its first expert."""
        weight = self.state[parameter]
        empty = torch.empty(
            (1, *weight.shape[1:]) if weight.ndim == 3 else weight.shape, device="meta"
        )
        return list(revert_weight_conversion(self._model, {parameter: empty}))

    def _target(self, name: str) -> LoadTarget:
        prefix = self._model.base_model_prefix
        renamed, pattern = rename_source_key(
            name, self._renamings, self._converters, prefix, self.state
        )
        if renamed not in self.state and name in self.state:
            return LoadTarget(name)
        for converter in self._converters:
            if pattern in converter.source_patterns:
                return LoadTarget(renamed, converter, converter.source_patterns.index(pattern))
        return LoadTarget(renamed)
