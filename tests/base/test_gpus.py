"""A job that was given GPUs, on a torch that has none for it."""

import warnings

import pytest
import torch

from audition.base.errors import PlatformError
from audition.base.gpus import GIVEN_GPUS_VARIABLE, require_given_gpus


@pytest.fixture
def given(monkeypatch):
    def given(count, *, seen, built=True, warning=None):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return seen > 0

        monkeypatch.setenv(GIVEN_GPUS_VARIABLE, count)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: seen)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)

    return given


@pytest.mark.parametrize(
    ("count", "found", "said", "fix"),
    [
        ("1", {"seen": 0, "built": False}, "needs 1 GPU, .* without CUDA", "CUDA build"),
        ("1", {"seen": 0, "warning": "The driver is too old"}, "sees 0.*too old", "nvidia-smi"),
        ("2", {"seen": 1}, "needs 2 GPUs, .* sees 1", "runtime_class_name"),
    ],
)
def test_it_fails_with_the_cause_unless_it_was_given_no_more_than_it_sees(
    given, count, found, said, fix
):
    given(count, **found)
    with pytest.raises(PlatformError, match=f"gpu_not_visible.*{said}.*Fix.*{fix}"):
        require_given_gpus()
    given(str(found["seen"]), **found)
    require_given_gpus()
