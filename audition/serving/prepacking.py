"""Linear layers with their weights laid out for oneDNN ahead of time. Still float32, still exact.

torch's default kernel rearranges the weight on every call, which for the few rows of a decoding
step costs more than the product.
"""

import platform

import torch
from transformers.pytorch_utils import Conv1D

Tensor = torch.Tensor

# The batch size that the layout is tuned for. Any other works too.
_TYPICAL_ROWS = 16


class PrepackedLinear(torch.nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self._bias = None if bias is None else bias.detach()

    def forward(self, rows: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise
        result: Tensor = product(rows, self._packed, self._bias, "none", [], "")
        return result


def prepack(model: torch.nn.Module) -> None:
    """For models whose code calls its layers and never reads their `weight`. A no-op off x86."""
    if next(model.parameters()).device.type != "cpu" or not _has_kernel():
        return
    # By name, so that each old weight is freed before the next is packed.
    for name in [name for name, layer in model.named_modules() if _is_plain(layer)]:
        layer = model.get_submodule(name)
        assert isinstance(layer, torch.nn.Linear | Conv1D)
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        model.set_submodule(name, PrepackedLinear(weight, layer.bias))


def _is_plain(layer: torch.nn.Module) -> bool:
    """Not one that compressed-tensors has wrapped to quantize its activations."""
    return type(layer) in (torch.nn.Linear, Conv1D) and "forward" not in vars(layer)


def _has_kernel() -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    try:
        PrepackedLinear(torch.ones(2, 2), None)(torch.ones(1, 2))
    except (AttributeError, RuntimeError):
        return False
    return True
