"""Runs the checks in child processes, which a crash or a lost GPU takes down alone."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from multiprocessing import Pipe
from pathlib import Path

from audition.base.errors import PlatformError
from audition.base.gpus import GIVEN_GPUS_VARIABLE, given_gpu_count
from audition.base.processes import has_gpu, has_nvidia_card, log_tail, stop_tree
from audition.records.selftest import Device, SelftestCheck, SelftestReport
from audition.selftest.catalog import CHECKS, DEVICE

logger = logging.getLogger(__name__)

# For one check, with its imports from a slow disk and Triton's first compilation.
CHECK_SECONDS = 300
MAX_SECONDS = CHECK_SECONDS * len(CHECKS)

# Where the libraries would keep files. With an empty cache, Triton also has to compile.
_CACHES = (
    "CUDA_CACHE_PATH",
    "HF_HOME",
    "TMPDIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "XDG_CACHE_HOME",
)
# With these, the training check would wait for a job's other ranks.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


def run_selftest(device: Device | None = None) -> SelftestReport:
    """Run every check. A failure is reported with its fix, and not raised."""
    device, names = device or default_device(), list(CHECKS)
    checks = run_apart([DEVICE], device, _environment(device, all_cards=True))
    while len(checks) < len(names) and checks[0].code != "gpu_not_visible":
        checks += run_apart(names[len(checks) :], device, _environment(device, all_cards=False))
    return SelftestReport(ok=all(each.ok for each in checks), device=device, checks=checks)


def default_device() -> Device:
    """Choose CUDA wherever a card is expected, whether or not torch can use it."""
    is_given = given_gpu_count() > 0
    # A pod sees all of its node's cards on the bus, also when it was given none.
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return "cuda" if is_given or has_gpu() or (has_nvidia_card() and not in_pod) else "cpu"


def run_apart(
    names: Sequence[str], device: Device, environment: Mapping[str, str]
) -> list[SelftestCheck]:
    """Run checks in one new process, for as long as it lasts. Returns at least the first result."""
    results, writer = Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="audition-selftest-") as folder, results:
        log = Path(folder, "log")
        command = [sys.executable, "-P", "-m", "audition.selftest", device, str(writer.fileno())]
        with writer, log.open("wb") as output:
            child = subprocess.Popen(
                [*command, *names],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env={**environment, **dict.fromkeys(_CACHES, folder)},
                pass_fds=[writer.fileno()],
            )
        checks: list[SelftestCheck] = []
        try:
            for name in names:
                logger.info("Checking: %s", name)
                started = time.monotonic()
                if not results.poll(CHECK_SECONDS):
                    ending = f"was stopped after {CHECK_SECONDS} s"
                    return [*checks, _crashed(name, ending, log, started)]
                checks.append(SelftestCheck.model_validate_json(results.recv_bytes()))
        except EOFError:
            if child.wait() or not checks:  # With status 0, it has made way for a new process.
                checks.append(_crashed(name, _ending(child.returncode), log, started))
        finally:
            if child.poll() is None:
                stop_tree(child.pid)
            child.wait()
        return checks


def _environment(device: Device, *, all_cards: bool) -> dict[str, str]:
    environment = {k: v for k, v in os.environ.items() if k not in _RANK_VARIABLES}
    environment |= {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}
    environment.setdefault("OMP_NUM_THREADS", "1")  # Models this small gain nothing from more.
    if device == "cuda" and all_cards:
        return environment
    # Conversions and ranks use one card each. Shown several, the trainer would spread over them.
    first = environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    environment.pop(GIVEN_GPUS_VARIABLE, None)
    return environment | {"CUDA_VISIBLE_DEVICES": first if device == "cuda" else ""}


def _ending(status: int) -> str:
    if status < 0:
        return f"ended with the signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"


def _crashed(name: str, ending: str, log: Path, started: float) -> SelftestCheck:
    said = " ".join(log_tail(log, 4).split())[-400:]
    error = PlatformError(
        "selftest_crashed",
        f"The check's process {ending}.{said and ' Its log ends: '}{said}",
        "Check that 2 GB of memory are free, and read `dmesg` for faults of the card or the CPU.",
    )
    return SelftestCheck.failed(name, error, time.monotonic() - started)
