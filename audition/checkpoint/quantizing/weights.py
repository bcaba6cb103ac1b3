"""Reads the source's tensors one at a time, with the recipe's repairs applied."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open

from audition.base.errors import PermanentError, summary
from audition.checkpoint.quantizing.packing import (
    Tensor,
    pack_levels,
    unpack_interleaved,
    unpack_levels,
)
from audition.checkpoint.reading.headers import is_safetensors
from audition.checkpoint.recipe import Cut, LoraUpdate, Planned, Scheme, SourceTensor

TORCH_DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16}


def storage_dtype(tensor: Planned) -> torch.dtype:
    return TORCH_DTYPES.get(tensor.dtype, torch.float32)


class SourceWeights:
    def __init__(self, paths: Mapping[str, Path], device: torch.device) -> None:
        """`paths` has the fetched files, by digest."""
        self._paths, self._device = paths, device
        self._pickles: dict[Path, dict[str, Tensor]] = {}

    def value(self, tensor: Planned) -> Tensor:
        """Read a tensor as its author meant it. A merged one is float32, to be rounded once."""
        if tensor.zero_points:
            return self._zero_points(tensor)
        weight = self._read(tensor.source)
        if tensor.lora:
            weight = self._merged(weight, tensor.lora)
        _refuse_non_finite(weight, tensor.name)
        return weight

    def repacked(self, tensor: Planned, scheme: Scheme) -> tuple[Tensor, Tensor]:
        """Return a GPTQ or AWQ layer's packed weight and scales, in compressed-tensors' layout."""
        assert tensor.repack
        repack, (outputs, inputs) = tensor.repack, tensor.shape
        middle = 2 ** (scheme.bits - 1) - repack.zero_offset
        in_order = torch.arange(inputs, device=self._device) // (scheme.group_size or inputs)
        flaw = None
        zeros = unpack_levels(self._read(repack.zeros), scheme.bits) if repack.zeros else None
        if zeros is not None and (zeros[:, :outputs] != middle).any():
            flaw = "asymmetric zero points"
        elif repack.group_index and not self._read(repack.group_index).long().equal(in_order):
            flaw = "groups in activation order"
        elif repack.blank_bias and self._read(repack.blank_bias).any():
            flaw = "a bias that the architecture has no place for"
        if flaw:
            raise _not_repackable(tensor.name, f"{flaw}, whatever its config says")
        scales = self._read(repack.scales)
        _refuse_non_finite(scales, tensor.name)
        words = self._read(tensor.source)
        if repack.interleaved:
            return pack_levels(unpack_interleaved(words).T, scheme.bits), scales.T
        return words.T, scales.T  # GPTQ's words are the same, transposed.

    def _zero_points(self, tensor: Planned) -> Tensor:
        assert tensor.zero_points
        packing, words = tensor.zero_points, self._read(tensor.source)
        levels = (
            unpack_interleaved(words) if packing.interleaved else unpack_levels(words, packing.bits)
        )
        # GPTQ's first format stores one less, so a zero point of 0 spills into its neighbours.
        if int(levels.max()) + packing.offset >= 2**packing.bits:
            layer = tensor.name.removesuffix("_zero_point")
            raise _not_repackable(layer, "a zero point that overflowed when it was packed")
        return pack_levels(levels + packing.offset, packing.bits).T

    def _merged(self, weight: Tensor, lora: LoraUpdate) -> Tensor:
        merged = (weight.T if lora.transposed else weight).float()
        merged = torch.addmm(
            merged, self._read(lora.b).float(), self._read(lora.a).float(), alpha=lora.scale
        )
        if lora.magnitude:  # DoRA trains the length of each output's row apart from its direction.
            lengths = self._read(lora.magnitude).float().flatten()
            merged *= (lengths / merged.norm(dim=1)).unsqueeze(1)
        return merged.T if lora.transposed else merged

    def _read(self, stored: SourceTensor) -> Tensor:
        path, cut = self._paths[stored.file], stored.cut
        try:
            tensor = self._load(path, stored.key, cut)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            raise PermanentError(
                "file_corrupt",
                f"{stored.key} cannot be read from {path.name}: {summary(error, 200)}",
                "Upload the file again.",
            ) from None
        if cut:
            tensor = (tensor.T if cut.transposed else tensor).chunk(cut.parts)[cut.part]
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        return tensor.to(self._device)

    def _load(self, path: Path, key: str, cut: Cut | None) -> Tensor:
        if is_safetensors(path.name):
            # Opened for each tensor, so that pages already read do not pile up in this process.
            with safe_open(path, "pt") as file:
                tensor: Tensor = file.get_slice(key)[cut.index] if cut else file.get_tensor(key)
            return tensor
        if path not in self._pickles:
            # Two at most: a base's shard and its adapter.
            self._pickles = dict(list(self._pickles.items())[-1:])
            self._pickles[path] = torch.load(
                path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)
            )
        tensor = self._pickles[path][key].detach()
        return (tensor[cut.index] if cut else tensor).clone()


def _not_repackable(name: str, flaw: str) -> PermanentError:
    return PermanentError(
        "unsupported_quantization",
        f"The quantized layer {name} has {flaw}.",
        "Submit the unquantized model.",
    )


def _refuse_non_finite(tensor: Tensor, name: str) -> None:
    if not tensor.is_floating_point() or not tensor.numel():
        return
    # The extremes show NaN and inf without a mask of the tensor's size. 8-bit floats lack the op.
    low, high = torch.aminmax(tensor.float() if tensor.element_size() == 1 else tensor)
    if not (low.isfinite() and high.isfinite()):
        raise PermanentError(
            "weights_not_finite",
            f"The tensor {name} holds NaN or infinity.",
            "Training or merging overflowed. Use an earlier checkpoint, or merge in bfloat16.",
        )
