"""Reads a compressed-tensors checkpoint's config, and checks its tensors against it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.utils.match import match_name

from audition.base.errors import RefusedError
from audition.checkpoint.reading.architecture import Architecture
from audition.checkpoint.reading.prequantized import refuse_flaws, unsupported
from audition.checkpoint.recipe import FLOAT_DTYPES, Planned
from audition.checkpoint.repairing.matching import Tensors

_COMPANION = re.compile(r"\.((weight|input|output)_(?!packed)\w+|[qkv]_(scale|zero_point))$")
_EMBEDDING = re.compile(r"(embed_tokens|embed_in|embeddings|wte)$")
_EXPERT = re.compile(r"experts\.\d+\.")


def is_expert(name: str) -> bool:
    """Tell whether a tensor belongs to one expert. transformers stacks these as it loads them."""
    return bool(_EXPERT.search(name))


class CompressedConfig:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        config = QuantizationConfig.model_validate({"config_groups": {}, **settings})
        groups: Iterable[Any] = config.config_groups.values()
        self.schemes = [group for group in groups if group.weights]
        self._ignored = config.ignore or []
        for pattern in (*self._ignored, *(t for scheme in self.schemes for t in scheme.targets)):
            match_name("", pattern)  # Raises for a broken regular expression.

    def scheme_of(self, module: str) -> Any:
        """Return a layer's scheme, or None. A target that names it beats one for its class."""
        named = [s for s in self.schemes if any(match_name(module, t) for t in s.targets)]
        exact = [scheme for scheme in named if module in scheme.targets]
        kind = "Embedding" if _EMBEDDING.search(module) else "Linear"
        by_class = [scheme for scheme in self.schemes if kind in scheme.targets]
        return next(iter(exact + named + by_class), None)

    def quantizes(self, module: str) -> bool:
        ignored = any(match_name(module, pattern) for pattern in self._ignored)
        return not ignored and self.scheme_of(module) is not None

    def loads_in_transformers(self, names: Collection[str]) -> bool:
        """Tell whether transformers can load these tensors' experts.

        It unpacks all experts by one scheme, and knows no blocks or zero points.
        """
        experts = [name.rpartition(".")[0] for name in names if is_expert(name)]
        if not experts or not self.schemes:
            return True
        used: list[Any] = [
            self.scheme_of(m) if f"{m}.weight_scale" in names else None for m in experts
        ]
        if not any(used):  # It would look for packed weights.
            return all(scheme.weights.type == "float" for scheme in self.schemes)
        if any(scheme is not used[0] for scheme in used):
            return False
        weights = used[0].weights
        if len(self.schemes) > 1 and not any(re.match("re:.*experts", t) for t in used[0].targets):
            return False
        if weights.type == "float":
            return weights.strategy in ("tensor", "channel")
        return bool(weights.symmetric) and f"{experts[0]}.weight_packed" in names


def read_config(repo: str, settings: Mapping[str, Any], tensors: Tensors) -> CompressedConfig:
    """Parse the config, and refuse the forms that would not be served as they were meant."""
    formats = f"{settings.get('format')} {settings.get('config_groups')}".lower()
    if found := re.search(r"(nv|mx)fp[46]", formats):
        raise unsupported(repo, f"{found[0].upper()} (compressed-tensors)")
    flaws = {
        "act-order (g_idx)": any(name.endswith(".weight_g_idx") for name in tensors),
        "sparse storage": any(name.endswith(".bitmask") for name in tensors),
        "the Marlin layout": "marlin" in str(settings.get("format")),
        "rotations at run time": re.search(
            r"'location': '(input|output|k_cache|q_attn)'", str(settings.get("transform_config"))
        ),
    }
    refuse_flaws(repo, "compressed-tensors", flaws)
    try:
        config = CompressedConfig(settings)
    except (ValueError, AttributeError, LookupError, TypeError, re.error):
        raise unsupported(repo, "a form of compressed-tensors that cannot be read") from None
    for weights in (scheme.weights for scheme in config.schemes):
        if weights.type == "float" and weights.num_bits < 8:
            family = "NV" if weights.strategy == "tensor_group" else "MX"
            raise unsupported(repo, f"{family}FP{weights.num_bits} (compressed-tensors)")
    return config


def unpacked_view(
    repo: str, tensors: Tensors, config: CompressedConfig, architecture: Architecture
) -> Tensors:
    """Return the plain tensors that these stand for, with quantized weights marked `quantize`."""
    view: Tensors = {}
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        if part == "weight_packed" or (part == "weight" and f"{module}.weight_scale" in tensors):
            name = f"{module}.weight"
            parameter = architecture.parameter(name) or name
            scheme = config.scheme_of(module) or config.scheme_of(parameter.removesuffix(".weight"))
            if not scheme and len(config.schemes) != 1:
                raise unsupported(repo, f"compressed-tensors, but its config leaves out {module}")
            scheme = scheme or config.schemes[0]
            _refuse_incomplete(repo, module, part, scheme, tensors)
            shape = _weight_shape(tensor, scheme.weights.num_bits, architecture.shape(parameter))
            _refuse_misshapen(repo, tensors[f"{module}.weight_scale"], shape, scheme.weights)
            update = {"name": name, "shape": shape, "dtype": "F32", "quantize": True}
            view[name] = tensor.model_copy(update=update)
        elif not _COMPANION.search(name):
            view[name] = tensor
    return view


def holds_compressed_weights(tensors: Tensors) -> bool:
    return any(
        name.endswith((".weight", ".weight_packed")) and tensor.dtype not in FLOAT_DTYPES
        for name, tensor in tensors.items()
    )


def _refuse_incomplete(repo: str, module: str, weight: str, scheme: Any, tensors: Tensors) -> None:
    inputs = scheme.input_activations
    needed = {
        "weight_scale": True,
        "weight_shape": weight == "weight_packed",
        "weight_zero_point": not scheme.weights.symmetric,
        "input_scale": inputs and not inputs.dynamic,
    }
    for name in (f"{module}.{part}" for part, is_needed in needed.items() if is_needed):
        if name not in tensors:
            raise RefusedError(
                "tensor_missing",
                f"{repo} lacks {name}, which its quantization config calls for.",
                "Upload all of the quantized model's tensors, or submit the unquantized model.",
            )


def _weight_shape(stored: Planned, bits: int, needed: tuple[int, ...] | None) -> tuple[int, ...]:
    if not (stored.name.endswith("_packed") and stored.shape):
        return stored.shape
    # The last word of a row may be partly filled.
    if needed and stored.shape == (*needed[:-1], math.ceil(needed[-1] * bits / 32)):
        return needed
    return (*stored.shape[:-1], stored.shape[-1] * 32 // bits)


def _refuse_misshapen(repo: str, scale: Planned, shape: tuple[int, ...], weights: Any) -> None:
    if len(shape) != 2:
        raise unsupported(repo, f"compressed-tensors in other than linear layers ({scale.name})")
    rows, columns = shape
    height, width = {
        "tensor": shape,
        "channel": (1, columns),
        "block": weights.block_structure,
    }.get(weights.strategy, (1, weights.group_size))
    needed = (math.ceil(rows / (height or 1)), math.ceil(columns / (width or 1)))
    if scale.shape != needed and not (weights.strategy == "tensor" and scale.count == 1):
        raise RefusedError(
            "tensor_shape",
            f"{repo} has scales that do not fit their layer: {scale.name} is "
            f"{list(scale.shape)}, not {list(needed)}.",
            "Check that the quantization config in config.json belongs to these weights.",
        )
