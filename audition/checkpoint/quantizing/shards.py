"""Writes an artifact's files: the weights shard by shard, and what describes them."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from audition.base.errors import PermanentError
from audition.base.processes import release_freed_memory
from audition.checkpoint.quantizing.packing import Packed, Tensor, best_device, quantize
from audition.checkpoint.quantizing.weights import TORCH_DTYPES, SourceWeights, storage_dtype
from audition.checkpoint.reading.config import description_files
from audition.checkpoint.recipe import Planned, Recipe, Scheme, Shard
from audition.checkpoint.repairing.layout import stored_names


def write_shard(
    shard: Shard,
    scheme: Scheme,
    paths: Mapping[str, Path],
    folder: Path,
    *,
    calibrated: Packed | None = None,
    on_tensor: Callable[[Planned], None] = lambda tensor: None,
) -> Path:
    """Write one shard into `folder`, holding only the shard and one source tensor in memory."""
    release_freed_memory()  # Of the shard before this one.
    # A shard that is only copied would gain nothing from a GPU, and would take its memory.
    computes = any(tensor.quantize or tensor.lora or tensor.repack for tensor in shard.tensors)
    source = SourceWeights(paths, best_device() if computes else torch.device("cpu"))
    stored: dict[str, Tensor] = {}
    for tensor in shard.tensors:
        parts = [part.cpu().contiguous() for part in _parts(tensor, scheme, source, calibrated)]
        stored |= zip(stored_names(tensor), parts, strict=True)
        on_tensor(tensor)
    save_tensors(stored, folder / shard.name)
    return folder / shard.name


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    try:
        save_file(tensors, path, {"format": "pt"})
    except SafetensorError as error:
        if "No space left" in str(error):  # The library does not raise OSError.
            raise PermanentError(
                "disk_full", f"The disk is full at {path}.", "Free some space, then redeploy."
            ) from None
        raise


def write_description(recipe: Recipe, paths: Mapping[str, Path], folder: Path) -> list[Path]:
    """Write the config, the tokenizer and, if there are several shards, their index."""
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


def _parts(
    tensor: Planned, scheme: Scheme, source: SourceWeights, calibrated: Packed | None
) -> list[Tensor]:
    """Return what is stored for one tensor, in the order of `stored_names`."""
    if tensor.repack:
        packed, scales = source.repacked(tensor, scheme)
    elif not tensor.quantize:
        value = source.value(tensor).reshape(tensor.shape)  # A scale may gain or lose an axis.
        is_rounded = tensor.lora or tensor.dtype in TORCH_DTYPES
        return [value.to(storage_dtype(tensor)) if is_rounded else value]
    elif calibrated:
        packed, scales = calibrated[tensor.name]
    else:
        packed, scales = quantize(source.value(tensor), scheme, storage_dtype(tensor))
    return [packed, scales, torch.tensor(tensor.shape)]


def _index(recipe: Recipe) -> dict[str, Any]:
    weight_map = {
        name: shard.name
        for shard in recipe.shards
        for tensor in shard.tensors
        for name in stored_names(tensor)
    }
    size = sum(map(recipe.scheme.stored_bytes, recipe.tensors))
    return {"metadata": {"total_size": size}, "weight_map": weight_map}
