"""Any shard, written with torch: on a GPU, from pickles, or merged, repacked or calibrated."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file

from audition.checkpoint.quantizing.packing import Packed, Tensor, best_device, quantize
from audition.checkpoint.quantizing.weights import SourceWeights, storage_dtype
from audition.checkpoint.recipe import Planned, Scheme, Shard
from audition.checkpoint.repairing.layout import SHARD_METADATA, stored_names


def write(
    shard: Shard,
    scheme: Scheme,
    paths: Mapping[str, Path],
    path: Path,
    on_tensor: Callable[[Planned], None],
    calibrated: Packed | None = None,
) -> None:
    source = SourceWeights(paths, best_device())
    stored: dict[str, Tensor] = {}
    for tensor in shard.tensors:
        parts = [part.cpu().contiguous() for part in _parts(tensor, scheme, source, calibrated)]
        stored |= zip(stored_names(tensor), parts, strict=True)
        on_tensor(tensor)
    save_file(stored, path, SHARD_METADATA)


def _parts(
    tensor: Planned, scheme: Scheme, source: SourceWeights, calibrated: Packed | None
) -> list[Tensor]:
    if tensor.repack:
        packed, scales = source.repacked(tensor, scheme)
    elif not tensor.quantize:
        value = source.value(tensor).reshape(tensor.shape)  # A scale may gain or lose an axis.
        return [value.to(storage_dtype(tensor)) if tensor.lora else value]
    elif calibrated:
        packed, scales = calibrated[tensor.name]
    else:
        packed, scales = quantize(source.value(tensor), scheme, storage_dtype(tensor))
    return [packed, scales, torch.tensor(tensor.shape)]
