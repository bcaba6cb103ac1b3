"""The private names of torch and transformers that the CPU engine has no public call for.

pyproject.toml pins both libraries, and tests/serving/test_private_names.py fails if a name moves.
"""

from collections.abc import Callable
from typing import Any

import torch

# The batch size that oneDNN's layout is tuned for. Any other works too.
_TYPICAL_ROWS = 16


def onednn_linear(
    weight: torch.Tensor, bias: torch.Tensor | None, then: tuple[object, ...] = ("none", [], "")
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Lay the weight out for oneDNN, and return the layer. `then` is an activation to follow."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    multiply: Callable[..., torch.Tensor] = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: multiply(rows, packed, bias, *then)


def has_forward_hooks(layer: torch.nn.Module) -> bool:
    return bool(layer._forward_pre_hooks or layer._forward_hooks)


def switch_attention(model: Any, name: str) -> bool:
    """Make the model use a registered attention. Returns False where transformers only warns."""
    model.set_attn_implementation(name)
    return bool(model.config._attn_implementation == name)


def kept_in_float32(model: Any, dtype: torch.dtype) -> list[str]:
    """Return patterns for the names of the weights that stay float32 in a model of this type."""
    return list(model._get_dtype_plan(dtype))
