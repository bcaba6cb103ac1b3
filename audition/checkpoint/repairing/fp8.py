"""Plans an FP8 checkpoint's artifact: the same weights and scales, under the stored names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from audition.base.errors import RefusedError
from audition.checkpoint.reading.prequantized import refuse_flaws, unsupported
from audition.checkpoint.recipe import FLOAT_DTYPES, Planned
from audition.checkpoint.repairing.layout import compressed_tensors_config
from audition.checkpoint.repairing.matching import Tensors

Strategy = Literal["tensor", "channel", "block"]

E4M3 = "F8_E4M3"

# Despite its name, `weight_scale_inv` multiplies the weight too.
_WEIGHT_SCALES = ("weight_scale", "weight_scale_inv")
_INPUT_SCALES = ("input_scale", "activation_scale")
# Read only by an engine that keeps its cache in FP8, which Audition's do not.
_CACHE_SCALES = re.compile(r"\.((q|k|v|kv|prob)_scale|[kv]_proj\.output_scale)$")
# What transformers assumes where a config does not say.
_USUAL_BLOCK = (128, 128)


@dataclass(frozen=True)
class Fp8Format:
    strategy: Strategy
    block: tuple[int, ...]
    static: bool
    """Whether each layer has a scale for its inputs."""

    def compressed_config(self, widths: Sequence[int], ignored: Sequence[str]) -> dict[str, Any]:
        """Return the quantization config that describes this format in compressed-tensors."""
        common = {"num_bits": 8, "type": "float", "symmetric": True}
        weights = {**common, "strategy": self.strategy, "dynamic": False}
        inputs = {
            **common,
            "strategy": "tensor" if self.static else "token",
            "dynamic": not self.static,
        }
        if self.strategy == "block":
            weights["block_structure"] = list(self.block)
            if all(width % self.block[1] == 0 for width in widths):
                inputs |= {"strategy": "group", "group_size": self.block[1]}
        scheme = {"weights": weights, "input_activations": inputs}
        config = compressed_tensors_config("float-quantized", scheme, ignored)
        return config | {"source_format": "fp8"}

    def native_config(self, ignored: Sequence[str]) -> dict[str, Any]:
        """Return the quantization config of FP8 in blocks, as its authors publish it."""
        return {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": list(self.block),
            "modules_to_not_convert": list(ignored),
        }


def split_scales(
    repo: str, tensors: Tensors, settings: Mapping[str, Any]
) -> tuple[Tensors, dict[str, list[Planned]], Fp8Format]:
    """Return the tensors without their scales, each FP8 weight's scales, and the format."""
    _refuse_other_types(repo, tensors)
    rest = {name: tensor for name, tensor in tensors.items() if not _CACHE_SCALES.search(name)}
    block = _block(repo, settings)
    companions: dict[str, list[Planned]] = {}
    strategies: set[Strategy] = set()
    scheme = settings.get("activation_scheme")
    static = scheme == "static" or (
        scheme != "dynamic" and any(name.endswith(_INPUT_SCALES) for name in tensors)
    )
    for weight in [tensor for tensor in tensors.values() if tensor.dtype == E4M3]:
        module = weight.name.removesuffix(".weight")
        if module == weight.name or len(weight.shape) != 2:
            raise unsupported(repo, f"FP8 in tensors other than linear layers' ({weight.name})")
        scale, input_scale = _take(rest, module, _WEIGHT_SCALES), _take(rest, module, _INPUT_SCALES)
        if not scale or (static and not input_scale):
            raise RefusedError(
                "tensor_missing",
                f"{repo} has no {'input' if scale else 'weight'} scale for the FP8 layer {module}.",
                "Upload all of the quantized model's tensors, or submit the unquantized model.",
            )
        strategy, shape = _layout(weight, scale, block)
        strategies.add(strategy)
        companions[weight.name] = [_renamed(repo, scale, f"{module}.weight_scale", shape)]
        if static and input_scale:
            companions[weight.name].append(
                _renamed(repo, input_scale, f"{module}.input_scale", (1,))
            )
    flaws = {
        f"scales by {' and by '.join(sorted(strategies))} mixed": len(strategies) > 1,
        "blocks and static activation scales": static and "block" in strategies,
    }
    refuse_flaws(repo, "FP8", flaws)
    return (
        rest,
        companions,
        Fp8Format(min(strategies, default="tensor"), block or _USUAL_BLOCK, static),
    )


def _refuse_other_types(repo: str, tensors: Tensors) -> None:
    types = {tensor.dtype for tensor in tensors.values()}
    scaled = {name.rpartition(".")[0] for name in tensors if "scale" in name.rpartition(".")[2]}
    weights = [tensors[f"{m}.weight"] for m in scaled if f"{m}.weight" in tensors]
    others = sorted(kind for kind in types if kind.startswith("F8") and kind != E4M3)
    flaws = {
        "MXFP4 layers": any(weight.dtype in ("I8", "U8", "F4") for weight in weights),
        f"tensors of type {', '.join(others):.60}": others,
    }
    refuse_flaws(repo, "FP8", flaws)


def _block(repo: str, settings: Mapping[str, Any]) -> tuple[int, int] | None:
    match settings.get("weight_block_size"):
        case None:
            return None
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return rows, columns
        case other:
            raise unsupported(repo, f"FP8 with blocks of {other!r:.40}")


def _take(tensors: Tensors, module: str, spellings: Sequence[str]) -> Planned | None:
    """Remove the first spelling that is there. A second is left, to be refused as unexpected."""
    names = (f"{module}.{spelling}" for spelling in spellings)
    return next((tensors.pop(name) for name in names if name in tensors), None)


def _layout(
    weight: Planned, scale: Planned, block: tuple[int, int] | None
) -> tuple[Strategy, tuple[int, ...]]:
    """Return what each of a weight's scales covers, and the shape that they must then have."""
    rows, columns = weight.shape
    if not block and scale.count == 1:
        return "tensor", (1,)
    if not block and scale.count == rows:
        return "channel", (rows, 1)
    height, width = block or _USUAL_BLOCK
    return "block", (-(-rows // height), -(-columns // width))


def _renamed(repo: str, scale: Planned, name: str, shape: tuple[int, ...]) -> Planned:
    if scale.dtype not in FLOAT_DTYPES:
        raise unsupported(repo, f"MXFP8, or FP8 with scales of type {scale.dtype:.20}")
    if [size for size in scale.shape if size != 1] != [size for size in shape if size != 1]:
        raise RefusedError(
            "tensor_shape",
            f"{repo} has FP8 scales that do not fit their layer: {scale.name} is "
            f"{list(scale.shape)}, not {list(shape)}.",
            "Check that weight_block_size in config.json belongs to these weights.",
        )
    return scale.model_copy(update={"name": name, "shape": shape})
