"""Lays out an artifact: its quantization scheme and config, its tensors' names and its shards."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from audition.checkpoint.recipe import Planned, Scheme, Shard

MAX_SHARD_BYTES = 2_000_000_000

# The sizes that vLLM's kernels take. Smaller is more faithful, and costs more scales.
_GROUP_SIZES = (128, 64, 32)


def scheme_for(profile: str, widths: Iterable[int]) -> Scheme:
    """Choose the largest group that divides every layer's width, or else a scale for each row."""
    widths = set(widths)
    group = next((size for size in _GROUP_SIZES if all(w % size == 0 for w in widths)), None)
    return Scheme(
        bits=8 if profile == "w8" else 4, group_size=group, calibrated=profile == "gptq-w4"
    )


def quantization_config(scheme: Scheme, ignored: Sequence[str]) -> dict[str, Any]:
    """Return the entry in config.json that tells transformers and vLLM how to load the weights."""
    weights = {
        "num_bits": scheme.bits,
        "type": "int",
        "symmetric": True,
        "strategy": "group" if scheme.group_size else "channel",
        "group_size": scheme.group_size,
        "dynamic": False,
    }
    return compressed_tensors_config("pack-quantized", {"weights": weights}, ignored)


def compressed_tensors_config(
    layout: str, scheme: Mapping[str, Any], ignored: Sequence[str]
) -> dict[str, Any]:
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "format": layout, **scheme}},
        "ignore": list(ignored),
    }


def stored_names(tensor: Planned) -> list[str]:
    """Return the names under which a tensor is stored. A quantized one is stored as three."""
    if tensor.quantize or tensor.repack:
        return [f"{tensor.name}_{part}" for part in ("packed", "scale", "shape")]
    return [tensor.name]


def sharded(tensors: Iterable[Planned], scheme: Scheme, file_order: Sequence[str]) -> list[Shard]:
    """Split the tensors by source file and size, so that a shard waits only for its own source."""
    place = {digest: n for n, digest in enumerate(file_order)}
    groups: list[list[Planned]] = []
    size, last_source = 0, None
    for tensor in sorted(tensors, key=lambda t: (place[t.source.file], t.name)):
        needed = scheme.stored_bytes(tensor)
        if tensor.source.file != last_source or size + needed > MAX_SHARD_BYTES:
            groups.append([])
            size, last_source = 0, tensor.source.file
        groups[-1].append(tensor)
        size += needed
    for group in groups:  # The largest are read while the least of the shard is in memory.
        group.sort(key=lambda tensor: -tensor.count)
    if len(groups) == 1:
        return [Shard(name="model.safetensors", tensors=groups[0])]
    return [
        Shard(name=f"model-{n:05}-of-{len(groups):05}.safetensors", tensors=group)
        for n, group in enumerate(groups, 1)
    ]
