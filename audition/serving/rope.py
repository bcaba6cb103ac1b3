"""The rope types whose frequencies depend on a text's length: `dynamic` and `longrope`."""

from typing import Any

import torch


def depends_on_length(config: Any) -> bool:
    """Whether transformers chooses the frequencies by the longest position in a pass."""
    parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [each for each in parameters.values() if isinstance(each, dict)]
    types = {each.get("rope_type") for each in (parameters, *by_layer_type)}
    return bool(types & {"dynamic", "longrope"})


def forget_between_passes(model: torch.nn.Module) -> None:
    """Make each pass rotate as a newly loaded model would.

    A dynamic rope keeps the frequencies of the longest text that it has met, whoever sent it.
    """
    for module in model.modules():
        if "dynamic" in str(getattr(module, "rope_type", "")):
            module.register_forward_pre_hook(_reset, with_kwargs=True)


def _reset(rotary: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Show the rope a short text, which makes transformers restore the original frequencies."""
    if "position_ids" in kwargs:
        rotary.forward(*args, **kwargs | {"position_ids": _start(kwargs["position_ids"])})
    else:
        rotary.forward(args[0], _start(args[1]), *args[2:], **kwargs)


def _start(positions: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(positions[..., :1])
