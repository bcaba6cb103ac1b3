"""Plans how the layers of a GPTQ or AWQ checkpoint become compressed-tensors, without loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from audition.checkpoint.reading.architecture import Architecture
from audition.checkpoint.reading.prequantized import refuse_flaws, unsupported
from audition.checkpoint.recipe import FLOAT_DTYPES, Planned, Repack, Scheme, ZeroPoints
from audition.checkpoint.repairing.matching import Tensors, with_model_name


@dataclass(frozen=True)
class IntegerFormat:
    name: str
    scheme: Scheme
    symmetric: bool
    zero_offset: int = 0
    interleaved: bool = False


def gptq_format(repo: str, settings: Mapping[str, Any]) -> IntegerFormat:
    bits, group = settings.get("bits"), settings.get("group_size", -1)
    layout = str(settings.get("checkpoint_format") or settings.get("format") or "gptq")
    grouped = group != -1
    flaws = {
        "act-order (desc_act)": settings.get("desc_act")
        and grouped
        and not settings.get("static_groups"),
        f"{bits!r:.20} bits": bits not in (4, 8),
        f"groups of {group!r:.20}": group not in (-1, 32, 64, 128),
        f"the {layout:.20} layout": layout not in ("gptq", "gptq_v2"),
        "the Marlin layout": settings.get("is_marlin_format"),
    }
    refuse_flaws(repo, "GPTQ", flaws)
    scheme = Scheme(bits=settings["bits"], group_size=group if grouped else None)
    symmetric = bool(settings.get("sym", True))
    return IntegerFormat("GPTQ", scheme, symmetric, zero_offset=1 if layout == "gptq" else 0)


def awq_format(repo: str, settings: Mapping[str, Any]) -> IntegerFormat:
    bits = settings.get("bits", settings.get("w_bit", 4))
    group = settings.get("group_size", settings.get("q_group_size", 128))
    layout = str(settings.get("version") or settings.get("format") or "gemm").upper()
    flaws = {
        f"{bits!r:.20} bits": bits != 4,
        f"groups of {group!r:.20}": group not in (-1, 32, 64, 128),
        f"the {layout:.20} layout": layout != "GEMM",
        "llm-awq's layout": settings.get("backend") == "llm-awq",
        "no zero points": not settings.get("zero_point", True),
    }
    refuse_flaws(repo, "AWQ", flaws)
    scheme = Scheme(bits=4, group_size=None if group == -1 else group)
    return IntegerFormat("AWQ", scheme, symmetric=False, interleaved=True)


def join_layers(
    repo: str, tensors: Tensors, source: IntegerFormat, architecture: Architecture
) -> tuple[Tensors, dict[str, list[Planned]]]:
    """Join each layer's tensors into one weight. Returns those, and each weight's zero points."""
    scaled = any(name.endswith((".act.scales", ".gelu_impl.scales")) for name in tensors)
    refuse_flaws(repo, source.name, {"scaled activation functions": scaled})
    rest, companions = dict(tensors), {}
    for module in [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]:
        packed, scales, zeros, group_index = (
            rest.pop(f"{module}.{part}", None) for part in ("qweight", "scales", "qzeros", "g_idx")
        )
        if not (packed and scales and zeros):
            raise unsupported(repo, f"{source.name}, but {module} lacks its scales or zero points")
        shape = _weight_shape(packed, scales, zeros, source)
        if not shape:
            raise unsupported(repo, f"{source.name}, but {module} is not packed as its config says")
        # Early AutoGPTQ saved a bias of zeros for layers that have none.
        bias = (
            None if architecture.parameter(f"{module}.bias") else rest.pop(f"{module}.bias", None)
        )
        repack = Repack(
            scales=scales.source,
            zeros=zeros.source if source.symmetric else None,
            group_index=group_index.source if group_index else None,
            zero_offset=source.zero_offset,
            blank_bias=bias.source if bias else None,
            interleaved=source.interleaved,
        )
        layer = packed.model_copy(update={"shape": shape, "dtype": scales.dtype, "repack": repack})
        weight = with_model_name(f"{module}.weight", layer, architecture)
        name = weight.name
        rest[name] = weight
        companions[name] = [] if source.symmetric else [_zero_points(name, zeros, source)]
    return rest, companions


def _weight_shape(
    packed: Planned, scales: Planned, zeros: Planned, source: IntegerFormat
) -> tuple[int, int] | None:
    """Return the layer's outputs and inputs, or None unless the three tensors agree on them."""
    if len(packed.shape) != 2 or not packed.count or scales.dtype not in FLOAT_DTYPES:
        return None
    (rows, columns), per_word = packed.shape, 32 // source.scheme.bits
    outputs, inputs = (
        (columns * per_word, rows) if source.interleaved else (columns, rows * per_word)
    )
    groups = inputs / (source.scheme.group_size or inputs)
    agree = scales.shape == (groups, outputs) and zeros.shape == (groups, -(-outputs // per_word))
    return (outputs, inputs) if agree and packed.dtype == zeros.dtype == "I32" else None


def _zero_points(weight: str, zeros: Planned, source: IntegerFormat) -> Planned:
    return Planned(
        name=f"{weight}_zero_point",
        shape=zeros.shape[::-1],
        dtype=zeros.dtype,
        source=zeros.source,
        zero_points=ZeroPoints(
            bits=source.scheme.bits, offset=source.zero_offset, interleaved=source.interleaved
        ),
    )
