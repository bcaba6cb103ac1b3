"""Runs one check in this process, and turns however it ends into a result."""

import importlib.util
import pkgutil
import time

from audition.base.errors import AuditionError, PlatformError, explain, listed, summary
from audition.base.gpus import require_gpus
from audition.records.selftest import SelftestCheck
from audition.selftest.catalog import CHECKS, CheckEntry
from audition.selftest.comparing import wrong_result
from audition.selftest.memory import PeakMemory, gpu_allocations
from audition.selftest.models import TinyModels


def run_check(name: str, models: TinyModels) -> SelftestCheck:
    entry, started, memory = CHECKS[name], time.monotonic(), PeakMemory(models.device)
    on_gpu = models.device.type == "cuda"
    try:
        _require_packages(entry)
        if on_gpu:
            require_gpus(1)
        allocations = gpu_allocations()
        with memory:
            detail = pkgutil.resolve_name(f"{__package__}.{entry.path}")(models)
        if on_gpu and gpu_allocations() == allocations:
            raise wrong_result("It ran without using the GPU.")
    except Exception as cause:
        error = _explained(cause)
        return SelftestCheck.failed(name, error, time.monotonic() - started, memory.peak)
    seconds = time.monotonic() - started
    return SelftestCheck(name=name, ok=True, seconds=seconds, detail=detail, peak_bytes=memory.peak)


def _require_packages(entry: CheckEntry) -> None:
    if missing := [name for name in entry.packages if importlib.util.find_spec(name) is None]:
        raise PlatformError(
            "extra_missing",
            f"Not checked, for lack of {listed(missing)}.",
            f'Install Audition with its `{entry.extra}` extra: `pip install ".[{entry.extra}]"`.',
        )


def _explained(cause: Exception) -> AuditionError:
    """Blame the machine, since a submitter's fixes make no sense for a model that is known good."""
    error = explain(cause)
    if isinstance(error, PlatformError):
        return error
    return PlatformError(
        "selftest_crashed",
        f"It stopped with an error. {error.message if error is cause else summary(cause)}",
        "Check the free memory and TMPDIR's space, and that the packages are those of "
        "requirements.lock. On a GPU, Triton needs a C compiler and Python's headers.",
    )
