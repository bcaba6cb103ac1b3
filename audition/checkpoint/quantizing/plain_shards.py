"""Shards that are only copied or rounded, written with numpy a few rows at a time.

Importing torch takes longer than all of this does for a small model. The bytes are those that
`torch_shards` would write, which a test holds them to.
"""

import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np
from safetensors import TensorSpec, safe_open, serialize_file

from audition.checkpoint.quantizing.flaws import not_finite, reading
from audition.checkpoint.quantizing.floats import FLOATS, Array, Float
from audition.checkpoint.reading.headers import is_safetensors
from audition.checkpoint.recipe import Planned, Scheme, Shard
from audition.checkpoint.repairing.layout import SHARD_METADATA, stored_names

# Taken at once, so that the working copies stay in the processor's cache.
_VALUES = 1 << 17
_MAX_THREADS = 8

# A stored tensor's type, and its bits.
_Part = tuple[str, Array]


def can_write(shard: Shard, paths: Mapping[str, Path]) -> bool:
    return all(
        is_safetensors(paths[tensor.source.file].name)
        and tensor.dtype in FLOATS
        and not (tensor.source.cut and tensor.source.cut.transposed)
        and not (tensor.lora or tensor.repack)
        for tensor in shard.tensors
    )


def write(
    shard: Shard,
    scheme: Scheme,
    paths: Mapping[str, Path],
    path: Path,
    on_tensor: Callable[[Planned], None],
) -> None:
    starts = {digest: _starts(paths[digest]) for digest in shard.needs()}

    def parts_of(tensor: Planned) -> list[_Part]:
        source, kind = tensor.source, FLOATS[tensor.dtype]
        with paths[source.file].open("rb") as file:
            file.seek(starts[source.file][source.key])
            if cut := source.cut:
                size = tensor.count * np.dtype(kind.unsigned).itemsize
                file.seek((cut.index * cut.parts + cut.part) * size, os.SEEK_CUR)
            return (
                _rounded(tensor, kind, file, scheme)
                if tensor.quantize
                else _copied(tensor, kind, file)
            )

    stored: dict[str, _Part] = {}
    pool = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), "quantize")
    try:
        for tensor, parts in zip(shard.tensors, pool.map(parts_of, shard.tensors), strict=True):
            stored |= zip(stored_names(tensor), parts, strict=True)
            on_tensor(tensor)
    finally:
        pool.shutdown(cancel_futures=True)
    specs = {
        name: TensorSpec(
            dtype=dtype, shape=bits.shape, data_ptr=bits.ctypes.data, data_len=bits.nbytes
        )
        for name, (dtype, bits) in stored.items()
    }
    serialize_file(specs, path, SHARD_METADATA)


def _starts(path: Path) -> dict[str, int]:
    """Where each tensor lies. The library checks that, but cannot hand numpy a bfloat16."""
    with reading("The header", path), safe_open(path, "np"), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return {key: 8 + length + entry["data_offsets"][0] for key, entry in header.items()}


def _copied(tensor: Planned, kind: Float, file: IO[bytes]) -> list[_Part]:
    bits = _next(tensor.count, kind, file)
    for start in range(0, len(bits), _VALUES):
        if kind.magnitudes(bits[start : start + _VALUES]).max() >= kind.infinity:
            raise not_finite(tensor.name)
    return [(kind.name, bits.reshape(tensor.shape))]


def _rounded(tensor: Planned, kind: Float, file: IO[bytes], scheme: Scheme) -> list[_Part]:
    rows, width = tensor.shape
    group, half = scheme.group_size or width, 2 ** (scheme.bits - 1)
    packed = np.zeros((rows, -(-width * scheme.bits // 32)), np.int32)
    scales = np.empty((rows, width // group), kind.unsigned)
    step = max(1, _VALUES // width)
    for part in (slice(start, start + step) for start in range(0, rows, step)):
        bits = _next(len(packed[part]) * width, kind, file)
        largest = np.maximum.reduceat(kind.magnitudes(bits), np.arange(0, len(bits), group))
        if largest.max() >= kind.infinity:
            raise not_finite(tensor.name)
        chosen = kind.bits(kind.values(largest) / (half - 0.5))
        # Any scale is right for a group of zeros, except zero.
        chosen[chosen == 0] = kind.bits(np.array([kind.epsilon], np.float32))
        scales[part] = chosen.reshape(-1, width // group)
        levels = kind.values(bits).reshape(-1, group)
        levels /= kind.values(chosen)[:, None]
        np.rint(levels, out=levels).clip(-half, half - 1, out=levels)
        unsigned = levels.astype(np.int8).view(np.uint8).reshape(-1, width) + half
        _pack(unsigned, scheme.bits, packed[part].view(np.uint8))
    return [("int32", packed), (kind.name, scales), ("int64", np.array(tensor.shape, np.int64))]


def _pack(levels: Array, bits: int, into: Array) -> None:
    """Lowest bits first. What is left of a row's last word stays zero."""
    width = levels.shape[1]
    if bits == 8:
        into[:, :width] = levels
    else:
        into[:, : (width + 1) // 2] = levels[:, 0::2]
        into[:, : width // 2] |= levels[:, 1::2] * 16


def _next(count: int, kind: Float, file: IO[bytes]) -> Array:
    return np.frombuffer(file.read(count * np.dtype(kind.unsigned).itemsize), kind.unsigned, count)
