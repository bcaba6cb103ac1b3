"""Rounds weights to the nearest level, and packs them in compressed-tensors' layout.

The library's own packing widens every level to 32 bits, and its import takes longer than quantizing
a small model. Tests load the result with the library.
"""

from collections.abc import Mapping

import torch

from audition.checkpoint.recipe import Scheme

Tensor = torch.Tensor
# A layer's packed weight and its scales, by the weight's name.
Packed = Mapping[str, tuple[Tensor, Tensor]]

# The values that a CPU rounds at once: few enough that the working copies stay in its cache.
_CPU_VALUES = 1 << 16


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def quantize(weight: Tensor, scheme: Scheme, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Round a weight, and return it packed, with its scales."""
    rows, width = weight.shape
    packed = weight.new_empty(rows, -(-width * scheme.bits // 32), dtype=torch.int32)
    scales = weight.new_empty(rows, width // (scheme.group_size or width), dtype=dtype)
    step = max(1, _CPU_VALUES // width) if weight.is_cpu else rows
    for part in (slice(start, start + step) for start in range(0, rows, step)):
        values = weight[part].float()
        scales[part] = choose_scales(values, scheme, dtype)
        packed[part] = pack(values, scales[part], scheme.bits)
    return packed, scales


def choose_scales(weight: Tensor, scheme: Scheme, dtype: torch.dtype) -> Tensor:
    """Return a scale for each group, already rounded to the type in which it is stored."""
    groups = weight.unflatten(1, (-1, scheme.group_size or weight.shape[1]))
    # A tensor, since CUDA divides by a number through its reciprocal, which changes a last digit.
    highest = weight.new_full((), 2 ** (scheme.bits - 1) - 0.5, dtype=torch.float32)
    scales: Tensor = (groups.abs().amax(-1).float() / highest).to(dtype)
    # Any scale is right for a group of zeros, except zero.
    return scales.masked_fill(scales == 0, torch.finfo(dtype).eps)


def pack(weight: Tensor, scales: Tensor, bits: int) -> Tensor:
    """Round to the nearest level, and pack each row into int32 words, lowest bits first."""
    half = 2 ** (bits - 1)
    levels = weight.unflatten(1, (scales.shape[1], -1)) / scales.float().unsqueeze(-1)
    unsigned = levels.round_().clamp_(-half, half - 1).add_(half).to(torch.uint8).flatten(1)
    return pack_levels(unsigned, bits)


def pack_levels(unsigned: Tensor, bits: int) -> Tensor:
    unsigned = torch.nn.functional.pad(unsigned, (0, -unsigned.shape[1] % (32 // bits)))
    if bits == 4:
        unsigned = unsigned[:, 0::2] | (unsigned[:, 1::2] << 4)
    return unsigned.contiguous().view(torch.int32)


def unpack_levels(packed: Tensor, bits: int) -> Tensor:
    """Return the unsigned levels in each row of int32 words."""
    unsigned = packed.contiguous().view(torch.uint8)
    return torch.stack((unsigned & 15, unsigned >> 4), -1).flatten(1) if bits == 4 else unsigned


def unpack_interleaved(packed: Tensor) -> Tensor:
    """Return the levels in each row of AWQ's words, whose order is 0, 2, 4, 6, 1, 3, 5, 7."""
    words: Tensor = unpack_levels(packed, 4).unflatten(1, (-1, 2, 4))
    return words.transpose(2, 3).flatten(1)


def dequantize(packed: Tensor, scales: Tensor, bits: int, width: int) -> Tensor:
    levels = unpack_levels(packed, bits)[:, :width].float().sub_(2 ** (bits - 1))
    groups: Tensor = levels.unflatten(1, (scales.shape[1], -1))
    return groups.mul_(scales.float().unsqueeze(-1)).flatten(1)
