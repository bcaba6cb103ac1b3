"""Unpacks an artifact's weights for the engine, where transformers would load them wrongly."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compressed_tensors.compressors import BaseCompressor
from safetensors.torch import load_file

from audition.checkpoint.quantizing.packing import Tensor
from audition.checkpoint.repairing.compressed import CompressedConfig
from audition.checkpoint.repairing.fp8 import Fp8Format

_PARTS = ("weight", "weight_packed", "weight_scale", "weight_shape", "weight_zero_point")


@dataclass(frozen=True)
class _Layer:
    """A weight that is unpacked when it is read, so that no copy outlasts the stacking of experts.

    transformers reads it by `[...]`, as it does a slice of a safetensors file.
    """

    parts: dict[str, Tensor]
    scheme: Any

    def __getitem__(self, index: Any) -> Tensor:
        layout = "pack-quantized" if "weight_packed" in self.parts else "naive-quantized"
        compressor: Any = BaseCompressor.get_value_from_registry(layout)
        # The library computes in the scale's type, which would round the product.
        parts = self.parts | {"weight_scale": self.parts["weight_scale"].float()}
        weight: Tensor = compressor.decompress(parts, self.scheme)["weight"]
        return weight[index].contiguous()


def plain_weights(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return a quantized artifact's weights unpacked, or None if transformers is to load it.

    What came as `fp8` is always unpacked here. Without FP8 kernels, transformers rounds no
    activations of such a source, but would round those of the same model in compressed-tensors.
    """
    if settings["quant_method"] == "fp8":
        block = tuple(settings["weight_block_size"])
        settings = Fp8Format("block", block, static=False).compressed_config([], [])
    config = CompressedConfig(settings)
    tensors: dict[str, Any] = {
        name.replace(".weight_scale_inv", ".weight_scale"): tensor
        for path in sorted(folder.glob("*.safetensors"))
        for name, tensor in load_file(path).items()  # Mapped, not read.
    }
    if settings.get("source_format") != "fp8" and config.loads_in_transformers(tensors):
        return None
    for module in [name.rpartition(".")[0] for name in tensors if name.endswith(".weight_scale")]:
        parts = {p: tensors.pop(f"{module}.{p}") for p in _PARTS if f"{module}.{p}" in tensors}
        tensors[f"{module}.weight"] = _Layer(parts, config.scheme_of(module) or config.schemes[0])
    return tensors
