import pytest
import torch
from torch.overrides import TorchFunctionMode

from audition.checkpoint.quantizing.packing import quantize
from audition.checkpoint.recipe import Scheme


class CudaDivision(TorchFunctionMode):
    """Divides by a plain number as CUDA does: by multiplying with its reciprocal."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.div and isinstance(args[1], float):
            return args[0] * torch.tensor(args[1]).reciprocal()
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("scheme", [Scheme(bits=8, group_size=None), Scheme(bits=4, group_size=32)])
def test_a_gpus_division_gives_the_same_scales_as_a_cpus(scheme):
    weight = torch.randn(64, 128, generator=torch.Generator().manual_seed(0))
    with CudaDivision():
        packed, scales = quantize(weight, scheme, torch.float32)
        divided = weight / 7.5
    assert not divided.equal(weight / 7.5)
    wanted_packed, wanted_scales = quantize(weight, scheme, torch.float32)
    assert scales.equal(wanted_scales)
    assert packed.equal(wanted_packed)
