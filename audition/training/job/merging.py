"""Merges the adapter into the unquantized base, a tensor at a time, as a deploy would."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import split_state_dict_into_shards_factory

from audition.base.errors import RefusedError
from audition.checkpoint.checking.inspection import inspect
from audition.checkpoint.quantizing.shards import write_description, write_shard
from audition.checkpoint.reading.architecture import model_class, parse_config
from audition.checkpoint.reading.snapshot import pin
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import UNQUANTIZED, Planned, Recipe, Role, Shard

# A tensor's entry in a file's header, besides its name; and the header's own.
_ENTRY_BYTES, _HEADER_BYTES = 128, 64


class Merge:
    """The plan of a merge. Making one refuses an adapter that cannot be merged.

    The adapter's own config names the base's folder.
    """

    def __init__(self, adapter: Path, role: Role, pad_id: int, max_shard_bytes: int) -> None:
        snapshot = pin(str(adapter), "main", HubAccess(), pinned={}, fingerprint=False)
        found = inspect(snapshot, role, "none", HubAccess())
        recipe = found.recipe
        if not recipe:
            raise RefusedError.of(found.problems)
        changes: dict[str, Any] = {}
        if role == "reward":
            # A causal classifier gives its verdict at the last token that is not padding.
            name = model_class(parse_config(recipe.config), role).__name__
            changes = {"architectures": [name], "pad_token_id": pad_id}
        self.shards = _shards(_in_bases_type(recipe, adapter), max_shard_bytes)
        update = {"config": recipe.config | changes, "shards": self.shards}
        self._recipe = recipe.model_copy(update=update)

    def write(self, folder: Path) -> Iterator[Path]:
        paths = {file.digest: Path(file.location, file.name) for file in self._recipe.files}
        for shard in self.shards:
            yield write_shard(shard, UNQUANTIZED, paths, folder)
        yield from write_description(self._recipe, paths, folder)


def _in_bases_type(recipe: Recipe, adapter: Path) -> list[Planned]:
    """Return the tensors, with the head that was trained in float32 in the type of the others."""
    dtype = next(tensor.dtype for tensor in recipe.tensors if tensor.lora)
    trained = {file.digest for file in recipe.weight_files if adapter.samefile(file.location)}
    return [
        tensor.model_copy(update={"dtype": dtype}) if tensor.source.file in trained else tensor
        for tensor in recipe.tensors
    ]


def _shards(tensors: Sequence[Planned], max_bytes: int) -> list[Shard]:
    """Group tensors into files of at most `max_bytes`. A larger tensor gets a file of its own."""
    by_name = {tensor.name: tensor for tensor in tensors}
    files = split_state_dict_into_shards_factory(
        by_name,
        get_storage_size=lambda t: UNQUANTIZED.stored_bytes(t) + len(t.name) + _ENTRY_BYTES,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=max_bytes - _HEADER_BYTES,
    ).filename_to_tensors
    return [Shard(name=file, tensors=[by_name[n] for n in names]) for file, names in files.items()]
