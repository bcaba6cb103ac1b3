"""Loads an artifact with transformers, and refuses one that would leave any weight random."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers

from audition.base.errors import PermanentError, listed
from audition.checkpoint.quantizing.packing import best_device
from audition.checkpoint.reading.architecture import model_class
from audition.checkpoint.reading.config import eos_ids
from audition.checkpoint.recipe import Role
from audition.serving.private_names import kept_in_float32


def load_model(folder: Path, role: Role) -> Any:
    """Load and unpack the stored weights: as float32 on a CPU, in their own type on a GPU."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = best_device()
    # Hopper prefers cuDNN's attention, which builds a plan for each length that is new to it.
    torch.backends.cuda.enable_cudnn_sdp(False)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    weights = _unpacked(folder, config)
    quantized = hasattr(config, "quantization_config")
    if quantized:
        config.quantization_config["dequantize"] = True
    model, report = model_class(config, role).from_pretrained(
        None if weights else folder,
        state_dict=weights,
        config=config,
        dtype=torch.float32 if device.type == "cpu" else "auto",
        # Not the repo's own: the submission alone decides how to sample.
        **({"generation_config": transformers.GenerationConfig()} if role == "model" else {}),
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:
        raise PermanentError(
            "tensor_missing",
            f"The stored {role} lacks tensors: {listed(sorted(missing))}.",
            "Save the model again with `save_pretrained`, and submit that.",
        )
    if quantized:
        _unwrap(model)
        _match_types(model)
    return model.to(device).eval().requires_grad_(False)


def _unpacked(folder: Path, config: Any) -> dict[str, Any] | None:
    """Unpack the weights and make the config match, or return None to leave it to transformers."""
    if not hasattr(config, "quantization_config"):
        return None
    from audition.checkpoint.quantizing.unpacking import plain_weights

    if weights := plain_weights(folder, config.quantization_config):
        del config.quantization_config
        config.dtype = config.dtype or torch.bfloat16
    return weights


def _unwrap(model: torch.nn.Module) -> None:
    """Take compressed-tensors' wrappers off layers whose weights are plain again."""
    from compressed_tensors.offload import remove_dispatch

    remove_dispatch(model)
    for module in model.modules():
        scheme = getattr(module, "quantization_scheme", None)
        if not (scheme and (scheme.input_activations or scheme.output_activations)):
            vars(module).pop("forward", None)


def _match_types(model: Any) -> None:
    """Give unpacked weights the type that plain ones get. They come in that of their scales."""
    dtype = model.config.dtype
    in_float32 = kept_in_float32(model, dtype)
    for name, weight in model.named_parameters():
        layer, _, part = name.rpartition(".")
        was_packed = part == "weight" and hasattr(model.get_submodule(layer), "quantization_scheme")
        if was_packed or weight.ndim == 3:  # Experts are stacked.
            is_kept = any(re.search(pattern, name) for pattern in in_float32)
            weight.data = weight.data.to(torch.float32 if is_kept else dtype)


def end_of_text_ids(folder: Path) -> set[int]:
    """Return the tokens that the model's config files say end a reply."""
    ids: set[int] = set()
    for name in ("config.json", "generation_config.json"):
        if (folder / name).is_file():
            ids.update(eos_ids(json.loads((folder / name).read_bytes())))
    return ids
