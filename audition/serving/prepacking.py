"""Linear layers with their weights laid out ahead of time, by the best kernel that torch has here.

torch's default kernel rearranges the weight on every call, which for the few rows of a decoding
step costs more than the product. Every kernel takes, sums in and gives float32.
"""

import platform
from collections.abc import Callable
from functools import cache

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from audition.serving.private_names import has_forward_hooks, onednn_linear

Tensor = torch.Tensor
Product = Callable[[Tensor], Tensor]
Kernel = Callable[[Tensor, Tensor | None], Product]

# Outside this, float16 would clip a layer's largest weight, or lose digits of most of the others.
_HALF_RANGE = (2**-10, 65504)


def product(
    weight: Tensor, bias: Tensor | None, *, half: bool, coarse: bool = False, gelu: bool = False
) -> Product:
    """Return a linear layer as a function of its input rows.

    `half` allows rounding the weight to float16, which halves what each step has to read.

    With `coarse` it also allows bfloat16 for the weight, the rows and the result. That is for the
    inner layers of models that are trained so: logits need more digits than it has.

    With `gelu`, its tanh form follows.
    """
    kernel = _best_kernel(weight, half, coarse)
    weight, bias = weight.detach().contiguous(), None if bias is None else bias.detach()
    if not gelu:
        return kernel(weight, bias)
    if kernel is onednn_linear:  # It applies it to each tile while that is still in the cache.
        return onednn_linear(weight, bias, ("gelu", [], "tanh"))
    multiply = kernel(weight, bias)
    return lambda rows: torch.nn.functional.gelu(multiply(rows), approximate="tanh")


class PrepackedLinear(torch.nn.Module):
    def __init__(self, multiply: Product) -> None:
        super().__init__()
        self.forward = multiply


def prepack(model: torch.nn.Module, *, half: bool = False) -> None:
    """Prepack a CPU model's linear layers. Its code must call them, and never read a `weight`."""
    if not next(model.parameters()).is_cpu:
        return
    # By name, so that each old weight is freed before the next is packed.
    for name in [name for name, layer in model.named_modules() if is_unaltered(layer)]:
        layer = model.get_submodule(name)
        if type(layer) is torch.nn.Linear or type(layer) is Conv1D:
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            model.set_submodule(name, PrepackedLinear(product(weight, layer.bias, half=half)))
        elif type(layer) is NewGELUActivation:  # The same formula, in one operation for its eight.
            model.set_submodule(name, torch.nn.GELU("tanh"))


def is_unaltered(layer: torch.nn.Module) -> bool:
    """Whether the layer is free of the wrappers by which compressed-tensors alters activations."""
    return not ("forward" in vars(layer) or has_forward_hooks(layer))


def _best_kernel(weight: Tensor, half: bool, coarse: bool) -> Kernel:
    if half and coarse and _multiplies_bfloat16() and _works(_bfloat16):
        return _bfloat16
    if half and _fits_half(weight) and _works(_fbgemm):
        return _fbgemm
    return onednn_linear if _works(onednn_linear) else _plain


def _fbgemm(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    multiply: Callable[..., Tensor] = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda rows: multiply(rows, packed)


def _bfloat16(weight: Tensor, bias: Tensor | None) -> Product:
    multiply = onednn_linear(weight.bfloat16(), bias)

    def rounded(rows: Tensor) -> Tensor:
        if rows.shape[0] == 1:  # oneDNN sums a lone row in another order than one in a batch.
            return rounded(rows.expand(2, -1))[:1]
        return multiply(rows.bfloat16()).float()

    return rounded


def _plain(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda rows: torch.nn.functional.linear(rows, weight, bias)


def _fits_half(weight: Tensor) -> bool:
    low, high = torch.aminmax(weight)
    return _HALF_RANGE[0] <= max(-low.item(), high.item()) <= _HALF_RANGE[1]


def _multiplies_bfloat16() -> bool:
    """Whether this is an AMD (SSE4a) from Zen 4 on, where bfloat16 is twice as fast as float32."""
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx512_bf16") and has.get("sse4a"))


@cache
def _works(kernel: Kernel) -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    try:
        return kernel(torch.ones(2, 2), None)(torch.ones(1, 2)).tolist() == [[2, 2]]
    except (AttributeError, RuntimeError):
        return False
