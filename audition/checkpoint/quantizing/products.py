"""The quality gate's matrix products, in float32 whatever type the weight is stored in."""

import torch

from audition.checkpoint.quantizing.packing import Tensor

# The values of a 16-bit weight that are widened at once.
_WIDENED = 1 << 21


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute what `torch.nn.functional.linear` does for the weight in float32."""
    flat = rows.reshape(-1, weight.shape[1]).float()
    # On a CPU, oneDNN is as exact as torch's default library, and twice as fast on an AMD.
    if flat.is_cpu and flat.numel() and torch.backends.mkldnn.is_available():
        flat = flat.to_mkldnn()
    if weight.dtype == torch.float32:
        product = torch.nn.functional.linear(flat, weight).to_dense()
    else:
        product = rows.new_empty(len(flat), len(weight), dtype=torch.float32)
        step = max(1, _WIDENED // weight.shape[1])
        for into, part in zip(product.split(step, 1), weight.split(step), strict=True):
            into.copy_(torch.nn.functional.linear(flat, part.float()).to_dense())
    if bias is not None:
        product += bias
    return product.view(*rows.shape[:-1], len(weight))
