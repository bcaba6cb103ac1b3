"""Writes an artifact's files: the weights shard by shard, and what describes them."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from audition.base.errors import PermanentError
from audition.base.processes import has_gpu, release_freed_memory
from audition.checkpoint.quantizing import plain_shards
from audition.checkpoint.reading.config import description_files
from audition.checkpoint.recipe import Planned, Recipe, Scheme, Shard
from audition.checkpoint.repairing.layout import stored_names

if TYPE_CHECKING:
    from audition.checkpoint.quantizing.packing import Packed


def write_shard(
    shard: Shard,
    scheme: Scheme,
    paths: Mapping[str, Path],
    folder: Path,
    *,
    calibrated: "Packed | None" = None,
    on_tensor: Callable[[Planned], None] = lambda tensor: None,
) -> Path:
    path = folder / shard.name
    for_gpu = has_gpu() and any(tensor.quantize for tensor in shard.tensors)
    release_freed_memory()  # The shard before this one.
    try:
        if not (calibrated or for_gpu) and plain_shards.can_write(shard, paths):
            plain_shards.write(shard, scheme, paths, path, on_tensor)
        else:
            from audition.checkpoint.quantizing import torch_shards

            torch_shards.write(shard, scheme, paths, path, on_tensor, calibrated)
    except SafetensorError as error:
        if "No space left" in str(error):  # It does not raise OSError.
            raise PermanentError(
                "disk_full", f"The disk is full at {path}.", "Free some space, then redeploy."
            ) from None
        raise
    return path


def write_description(recipe: Recipe, paths: Mapping[str, Path], folder: Path) -> list[Path]:
    """The config, the tokenizer and, for several shards, their index."""
    config = dict(recipe.config)
    if recipe.quantization_config:
        config["quantization_config"] = recipe.quantization_config
    contents = description_files(
        recipe.side_files, lambda file: paths[file.digest].read_bytes(), recipe.tokenizer_changes
    )
    contents["config.json"] = json.dumps(config, indent=2).encode()
    if len(recipe.shards) > 1:
        contents["model.safetensors.index.json"] = json.dumps(_index(recipe)).encode()
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in contents]


def _index(recipe: Recipe) -> dict[str, Any]:
    weight_map = {
        name: shard.name
        for shard in recipe.shards
        for tensor in shard.tensors
        for name in stored_names(tensor)
    }
    size = sum(map(recipe.scheme.stored_bytes, recipe.tensors))
    return {"metadata": {"total_size": size}, "weight_map": weight_map}
