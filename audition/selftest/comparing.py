"""Holds a result to its reference, in numpy, so that no fault of torch's can hide itself."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from audition.base.errors import PlatformError


def wrong_result(message: str) -> PlatformError:
    return PlatformError(
        "selftest_mismatch",
        message,
        "Give this node no work. If `--device cpu` passes, suspect the card, its driver or "
        "torch's CUDA build; if not, reinstall the packages of requirements.lock.",
    )


def as_array(values: Any) -> NDArray[np.float64]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double()
    return np.asarray(values, dtype=np.float64)


def relative_error(got: Any, wanted: Any) -> float:
    """Return the length of the difference, as a share of the reference's."""
    got, wanted = as_array(got), as_array(wanted)
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def largest_error(got: Any, wanted: Any) -> float:
    return float(np.abs(as_array(got) - as_array(wanted)).max())


def within(what: str, error: float, limit: float) -> str:
    """Say how far `what` is from its reference, and raise if that is over the limit or NaN."""
    if not error <= limit:
        raise wrong_result(f"The error of {what} is {error:.2g}, and the limit is {limit:g}.")
    return f"{what} {error:.2g} (limit {limit:g})"


def errors_found(*comparisons: str) -> str:
    return f"Errors: {', '.join(comparisons)}."
