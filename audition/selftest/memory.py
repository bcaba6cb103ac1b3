"""Measures the peak memory of a piece of work."""

import threading

import psutil
import torch

_SAMPLE_SECONDS = 0.01
# Named outright, so that reading the counters asks nothing of a GPU that may be lost.
_CARD = 0


def gpu_allocations() -> int:
    """Count the tensors that this process has ever put on the card."""
    return int(torch.cuda.memory_stats(_CARD).get("allocation.all.allocated", 0))


class PeakMemory:
    """Watches what torch holds on the card or, on a CPU, the process's resident memory."""

    def __init__(self, device: torch.device) -> None:
        self.peak: int | None = None
        self._on_gpu, self._start = device.type == "cuda", 0
        self._done, self._process = threading.Event(), psutil.Process()
        self._sampler = threading.Thread(target=self._sample, name="memory", daemon=True)

    @property
    def growth(self) -> int:
        """The peak, less what was in use at the start."""
        return (self.peak or self._start) - self._start

    def __enter__(self) -> "PeakMemory":
        if self._on_gpu:
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(_CARD)
            self._start = torch.cuda.memory_allocated(_CARD)
        else:
            self.peak = self._start = self._process.memory_info().rss
            self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_gpu:
            self.peak = torch.cuda.max_memory_allocated(_CARD)
        else:
            self._done.set()
            self._sampler.join()

    def _sample(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self.peak = max(self.peak or 0, self._process.memory_info().rss)
