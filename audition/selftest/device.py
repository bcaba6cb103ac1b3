"""Checks that torch sees the device, and that each card multiplies as numpy does."""

import numpy as np
import torch

from audition.base.gpus import require_given_gpus
from audition.records import human_bytes
from audition.selftest.comparing import as_array, errors_found, relative_error, within
from audition.selftest.models import TinyModels

# The inputs are rounded first, so only the sums and the result's own rounding are left.
_LIMITS = {torch.float32: 1e-3, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def check_device(models: TinyModels) -> str:
    require_given_gpus()
    devices, software = {"the CPU": torch.device("cpu")}, f"torch {torch.__version__}"
    if models.device.type == "cuda":
        cards = range(torch.cuda.device_count())
        devices = {_card_name(number): torch.device("cuda", number) for number in cards}
    errors = {name: _product_errors(device) for name, device in devices.items()}
    comparisons = []
    for dtype, limit in _LIMITS.items():
        what = f"{str(dtype).removeprefix('torch.')} products"
        for name, found in errors.items():
            within(f"{what} on {name}", found[dtype], limit)
        comparisons.append(within(what, max(found[dtype] for found in errors.values()), limit))
    return f"{software} on {', '.join(devices)}. {errors_found(*comparisons)}"


def _card_name(number: int) -> str:
    card = torch.cuda.get_device_properties(number)
    return f"GPU {number} ({card.name}, {human_bytes(card.total_memory)})"


def _product_errors(device: torch.device) -> dict[torch.dtype, float]:
    values, errors = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 256, 256))), {}
    for dtype in _LIMITS:
        left, right = values.to(dtype)
        product = left.to(device) @ right.to(device)
        errors[dtype] = relative_error(product, as_array(left) @ as_array(right))
    return errors
