"""Finds how a checkpoint is quantized, and refuses by name a format that cannot be kept."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal

from audition.base.errors import RefusedError

Method = Literal["compressed-tensors", "fp8", "gptq", "awq"]

_KEPT: dict[str, Method] = {
    "compressed-tensors": "compressed-tensors",
    "compressed_tensors": "compressed-tensors",
    "fp8": "fp8",
    "fbgemm_fp8": "fp8",
    "gptq": "gptq",
    "awq": "awq",
}
_ACRONYMS = ("aqlm", "eetq", "gguf", "hqq", "mlx", "mxfp4", "mxfp8", "nvfp4", "vptq")
_TENSOR_SIGNATURES = {
    r"\.(SCB|absmax|quant_state\..*)$": "bitsandbytes",
    r"\.q_(weight|invperm)$": "exl2",
    r"\.trellis$": "exl3",
    r"\.W_q$": "HQQ",
    r"\.biases$": "MLX",
    r"_proj[._]blocks$": "MXFP4",
    r"\.weight_(scale_2|global_scale)$": "NVFP4",
    r"\.qweight$": "GPTQ or AWQ, with no quantization config",
}


def take_settings(
    config: dict[str, Any], names: Collection[str], read_json: Callable[[str], Mapping[str, Any]]
) -> Any:
    """Remove the quantization settings from `config` and return them, or find them beside it."""
    # The second is where the first releases of llmcompressor wrote them.
    current, older = config.pop("quantization_config", None), config.pop("compression_config", None)
    if current or older:
        return current or older
    if "quantize_config.json" in names:
        return read_json("quantize_config.json")
    if "quant_config.json" in names and "w_bit" in (awq := read_json("quant_config.json")):
        return {"quant_method": "awq", **awq}
    if "hf_quant_config.json" in names:
        modelopt = read_json("hf_quant_config.json").get("quantization")
        if isinstance(modelopt, dict) and modelopt.get("quant_algo"):
            return {**modelopt, "quant_method": "modelopt"}
    return {}


def method_of(repo: str, config: Mapping[str, Any], settings: object) -> Method | None:
    """Return the format of the weights, or None for plain ones. Refuses one that cannot be kept."""
    if isinstance(config.get("quantization"), dict):
        raise unsupported(repo, "MLX")
    if not settings or not isinstance(settings, Mapping):
        return None
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        raise unsupported(repo, "bitsandbytes")
    if algorithm := settings.get("quant_algo"):
        if algorithm == "FP8":  # ModelOpt's tensors are those of FP8 by tensor.
            return "fp8"
        raise unsupported(repo, f"{algorithm!s:.40} (ModelOpt)")
    # AutoGPTQ did not name itself.
    unnamed = "gptq" if "bits" in settings else "a method that its config does not name"
    method = str(settings.get("quant_method") or unnamed).lower()
    if method == "quark":
        is_fp4 = '"fp4"' in json.dumps(settings)
        raise unsupported(repo, "MXFP4 (Quark)" if is_fp4 else "Quark")
    if method not in _KEPT:
        raise unsupported(repo, method.upper() if method in _ACRONYMS else method[:40])
    return _KEPT[method]


def refuse_undeclared(repo: str, names: Iterable[str]) -> None:
    """Refuse tensors that only a quantized checkpoint has."""
    lines = "\n".join(names)
    for pattern, method in _TENSOR_SIGNATURES.items():
        if re.search(pattern, lines, re.MULTILINE):
            raise unsupported(repo, method)


def refuse_flaws(repo: str, method: str, flaws: Mapping[str, object]) -> None:
    """Refuse a variant of a format that is otherwise kept, with each flaw that it has."""
    if reasons := [reason for reason, present in flaws.items() if present]:
        raise unsupported(repo, f"{method} with {' and '.join(reasons)}")


def unsupported(repo: str, method: str) -> RefusedError:
    return RefusedError(
        "unsupported_quantization",
        f"{repo} is already quantized with {method}, which Audition cannot store without loss.",
        "Submit the unquantized model. compressed-tensors, FP8, 4-bit AWQ, and 4 or 8 bit GPTQ "
        "without act-order are also accepted.",
    )
