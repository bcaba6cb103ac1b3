"""Writes an artifact's files: the weights shard by shard, and what describes them."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from audition.checkpoint.config import description_files
from audition.checkpoint.packing import Tensor, best_device, quantize
from audition.checkpoint.recipe import Planned, Recipe, Scheme, Shard
from audition.checkpoint.weights import SourceWeights, storage_dtype
from audition.errors import PermanentError
from audition.processes import release_freed_memory

# A layer's packed weight and its scales, by the weight's name.
Packed = Mapping[str, tuple[Tensor, Tensor]]

_PACKED_PARTS = ("_packed", "_scale", "_shape")


def write_shard(
    shard: Shard,
    scheme: Scheme,
    paths: Mapping[str, Path],
    folder: Path,
    *,
    calibrated: Packed | None = None,
    on_tensor: Callable[[Planned], None] = lambda tensor: None,
) -> Path:
    source = SourceWeights(paths, best_device())
    stored: dict[str, Tensor] = {}
    release_freed_memory()  # The shard before this one.
    for tensor in shard.tensors:
        for name, value in _as_stored(tensor, scheme, source, calibrated):
            stored[name] = value.cpu().contiguous()
        on_tensor(tensor)
    path = folder / shard.name
    try:
        save_file(stored, path, metadata={"format": "pt"})
    except Exception as error:
        if "No space left" in str(error):  # safetensors does not raise OSError.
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


def _as_stored(
    tensor: Planned, scheme: Scheme, source: SourceWeights, calibrated: Packed | None
) -> Iterator[tuple[str, Tensor]]:
    if tensor.repack:
        packed, scales = source.repacked(tensor, scheme)
    elif not tensor.quantize:
        value = source.value(tensor)
        yield tensor.name, value.to(storage_dtype(tensor)) if tensor.lora else value
        return
    elif calibrated:
        packed, scales = calibrated[tensor.name]
    else:
        packed, scales = quantize(source.value(tensor), scheme, storage_dtype(tensor))
    names = (tensor.name + suffix for suffix in _PACKED_PARTS)
    yield from zip(names, (packed, scales, torch.tensor(tensor.shape)), strict=True)


def _index(recipe: Recipe) -> dict[str, Any]:
    weight_map = {
        tensor.name + suffix: shard.name
        for shard in recipe.shards
        for tensor in shard.tensors
        for suffix in (_PACKED_PARTS if tensor.quantize or tensor.repack else ("",))
    }
    size = sum(map(recipe.scheme.stored_bytes, recipe.tensors))
    return {"metadata": {"total_size": size}, "weight_map": weight_map}
