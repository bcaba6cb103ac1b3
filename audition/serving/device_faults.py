"""Tells a request that has failed from a GPU that has."""

import torch

from audition.base.errors import summary


def device_fault() -> str | None:
    """Return CUDA's error if a kernel has faulted, after which no call in this process works.

    It waits for the card, so ask only once something has failed.
    """
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return summary(error)
    return None
