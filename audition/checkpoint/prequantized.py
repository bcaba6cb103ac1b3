"""Checkpoints that arrive quantized: passed through, repacked, or refused by name."""

import math
import re
from collections.abc import Mapping
from typing import Any

from audition.checkpoint.architecture import Architecture
from audition.checkpoint.matching import Tensors
from audition.checkpoint.recipe import Planned, Repack, Scheme
from audition.errors import RefusedError

_NAMES = {"awq": "AWQ", "exl2": "exl2", "exl3": "exl3", "fp8": "FP8", "hqq": "HQQ", "mlx": "MLX"}
_TELLTALES = {
    r"\.(SCB|absmax|quant_state\..*)$": "bitsandbytes",
    r"\.q_(weight|invperm)$": "exl2",
    r"\.qweight$": "GPTQ or AWQ, with no quantization config",
}
_COMPANION = re.compile(r"\.((weight|input|output)_(?!packed)\w+|[qkv]_(scale|zero_point))$")


def method_of(repo: str, config: Mapping[str, Any], settings: object) -> str | None:
    """`compressed-tensors`, `gptq`, or None for plain weights. Refuses any other."""
    if isinstance(config.get("quantization"), dict):
        raise _unsupported(repo, "MLX")
    if not settings or not isinstance(settings, Mapping):
        return None
    by_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = (
        "bitsandbytes" if by_bitsandbytes else str(settings.get("quant_method", "gptq")).lower()
    )
    if method not in ("compressed-tensors", "gptq"):
        raise _unsupported(repo, _NAMES.get(method, method[:40]))
    return method


def refuse_undeclared(repo: str, tensors: Tensors) -> None:
    for pattern, method in _TELLTALES.items():
        if any(re.search(pattern, name) for name in tensors):
            raise _unsupported(repo, method)


def unpacked_view(
    repo: str, tensors: Tensors, settings: Mapping[str, Any], architecture: Architecture
) -> Tensors:
    """A compressed-tensors checkpoint as the plain one that it stands for."""
    from compressed_tensors.quantization import QuantizationConfig

    try:
        groups = QuantizationConfig.model_validate(settings).config_groups.values()
        widths = {group.weights.num_bits for group in groups if group.weights}
    except (ValueError, AttributeError):
        raise _unsupported(repo, "a form of compressed-tensors that cannot be read") from None
    view: Tensors = {}
    for name, tensor in tensors.items():
        module = name.rpartition(".")[0]
        if name.endswith(".weight_packed") and not all(
            f"{module}.weight_{part}" in tensors for part in _parts_of(tensor)
        ):
            continue  # Left out of the view, and so reported as missing.
        if name.endswith((".weight", ".weight_packed")) and f"{module}.weight_scale" in tensors:
            shape, name = tensor.shape, f"{module}.weight"
            needed = architecture.shape(name) or shape
            word = 32 if tensor.dtype == "I32" else 8
            if shape in [(*needed[:-1], math.ceil(needed[-1] * bits / word)) for bits in widths]:
                shape = needed
            update = {"name": name, "shape": shape, "dtype": "F32", "quantize": True}
            view[name] = tensor.model_copy(update=update)
        elif not _COMPANION.search(name):
            view[name] = tensor
    return view


def _parts_of(packed: Planned) -> tuple[str, ...]:
    return ("scale", "shape") if packed.dtype == "I32" else ("scale",)


def gptq_scheme(repo: str, settings: Mapping[str, Any]) -> Scheme:
    bits, group = settings.get("bits"), settings.get("group_size", -1)
    layout = str(settings.get("checkpoint_format", "gptq"))
    grouped = group != -1
    flaws = {
        "asymmetric weights": not settings.get("sym", True),
        "act-order (desc_act)": settings.get("desc_act")
        and grouped
        and not settings.get("static_groups"),
        f"{bits!r:.20} bits": bits not in (4, 8),
        f"groups of {group!r:.20}": group not in (-1, 32, 64, 128),
        f"the {layout:.20} layout": layout not in ("gptq", "gptq_v2"),
        "the Marlin layout": settings.get("is_marlin_format"),
    }
    if reasons := [reason for reason, present in flaws.items() if present]:
        raise _unsupported(repo, f"GPTQ with {' and '.join(reasons)}")
    return Scheme(bits=settings["bits"], group_size=group if grouped else None)


def repacked(
    repo: str,
    tensors: Tensors,
    scheme: Scheme,
    settings: Mapping[str, Any],
    architecture: Architecture,
) -> Tensors:
    """Each AutoGPTQ layer's tensors gathered into one weight, to be stored without loss."""
    rest, linear = dict(tensors), set(architecture.linear_weights)
    for module in [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]:
        packed, scales, zeros, group_index = (
            rest.pop(f"{module}.{part}", None) for part in ("qweight", "scales", "qzeros", "g_idx")
        )
        if not (packed and scales and zeros) or len(packed.shape) != 2 or packed.dtype != "I32":
            raise _unsupported(repo, f"GPTQ, but {module} lacks its scales or zero points")
        outputs, inputs = packed.shape[1], packed.shape[0] * 32 // scheme.bits
        groups = inputs / (scheme.group_size or inputs)
        name = architecture.parameter(f"{module}.weight") or f"{module}.weight"
        if scales.shape != (groups, outputs) or name not in linear:
            raise _unsupported(repo, f"GPTQ, but {module} is not a linear layer in whole groups")
        # Early AutoGPTQ saved a bias of zeros for layers that have none.
        bias = (
            None if architecture.parameter(f"{module}.bias") else rest.pop(f"{module}.bias", None)
        )
        repack = Repack(
            scales=scales.source,
            zeros=zeros.source,
            group_index=group_index.source if group_index else None,
            zero_offset=0 if settings.get("checkpoint_format") == "gptq_v2" else 1,
            blank_bias=bias.source if bias else None,
        )
        rest[name] = Planned(
            name=name,
            shape=(outputs, inputs),
            dtype=scales.dtype,
            source=packed.source,
            repack=repack,
        )
    return rest


def _unsupported(repo: str, method: str) -> RefusedError:
    return RefusedError(
        "unsupported_quantization",
        f"{repo} is already quantized with {method}, which Audition cannot store without loss.",
        "Submit the unquantized model. compressed-tensors, and symmetric 4 or 8 bit GPTQ without "
        "act-order, are also accepted.",
    )
