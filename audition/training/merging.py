"""Merges the adapter into the unquantized base, a tensor at a time, as a deploy would."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from audition.base.errors import RefusedError
from audition.checkpoint.checking.inspection import inspect
from audition.checkpoint.quantizing.shards import write_description, write_shard
from audition.checkpoint.reading.architecture import model_class, parse_config
from audition.checkpoint.reading.snapshot import pin
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import UNQUANTIZED, Planned, Role, Shard

INDEX = "model.safetensors.index.json"

# A tensor's entry in a file's header, besides its name; and the header's own.
_ENTRY_BYTES, _HEADER_BYTES = 128, 64


class Merge:
    def __init__(self, adapter: Path, role: Role, pad_id: int, max_shard_bytes: int) -> None:
        """Refuses an adapter that cannot be merged. Its config names the base's folder."""
        snapshot = pin(str(adapter), "main", HubAccess(), pinned={}, fingerprint=False)
        found = inspect(snapshot, role, "none", HubAccess())
        if not (recipe := found.recipe):
            raise RefusedError.of(found.problems)
        changes: dict[str, Any] = {}
        if role == "reward":
            # A causal classifier gives its verdict at the last token that is not padding.
            name = model_class(parse_config(recipe.config), role).__name__
            changes = {"architectures": [name], "pad_token_id": pad_id}
        self.shards = sharded(recipe.tensors, max_shard_bytes)
        self._recipe = recipe.model_copy(update={"config": recipe.config | changes, "shards": []})

    def write(self, folder: Path) -> Iterator[Path]:
        paths = {file.digest: Path(file.location, file.name) for file in self._recipe.files}
        for shard in self.shards:
            yield write_shard(shard, UNQUANTIZED, paths, folder)
        tensors = [(tensor, shard.name) for shard in self.shards for tensor in shard.tensors]
        index = {
            "metadata": {"total_size": sum(UNQUANTIZED.stored_bytes(t) for t, _ in tensors)},
            "weight_map": {tensor.name: name for tensor, name in tensors},
        }
        (folder / INDEX).write_text(json.dumps(index, indent=2), encoding="utf-8")
        yield folder / INDEX
        yield from write_description(self._recipe, paths, folder)


def sharded(tensors: Sequence[Planned], max_bytes: int) -> list[Shard]:
    """Files of at most `max_bytes`, but for a single tensor that is larger."""
    groups: list[list[Planned]] = []
    room = 0
    for tensor in tensors:
        needed = UNQUANTIZED.stored_bytes(tensor) + len(tensor.name) + _ENTRY_BYTES
        if needed > room:
            groups.append([])
            room = max_bytes - _HEADER_BYTES
        groups[-1].append(tensor)
        room -= needed
    return [
        Shard(name=f"model-{n:05}-of-{len(groups):05}.safetensors", tensors=group)
        for n, group in enumerate(groups, 1)
    ]
