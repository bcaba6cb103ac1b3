"""The step loop: admit requests, run one forward pass for all of them, sample, retire."""

import asyncio
import contextlib
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import replace
from typing import Any, TypeVar

import torch

from audition.serving.completion import Completion, CompletionRequest
from audition.serving.cores import SharedCores
from audition.serving.decoders import Decoder
from audition.serving.device_faults import device_fault
from audition.serving.generation import Generation

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Processor time between two looks at its progress, above what a service uses while it only waits.
_BUSY_SECONDS = 0.1


class TorchEngine:
    def __init__(
        self,
        decoder: Decoder[Any],
        max_batch_candidates: int,
        cores: SharedCores | None = None,
        *,
        on_cpu: bool = True,
    ) -> None:
        self._cores, self._on_cpu, self._turns, self._computed = cores, on_cpu, 0, 0.0
        self._decoder, self._capacity = decoder, max_batch_candidates
        self._inbox: queue.SimpleQueue[Generation | Callable[[], None] | None] = queue.SimpleQueue()
        self._waiting: deque[Generation] = deque()
        self._running: list[Generation] = []
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._loop, name="engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive() and not self._fault

    def last_words(self) -> str:
        return self._fault or ""  # The traceback is in the service's log.

    async def progress(self) -> object:
        # On a CPU one step can take minutes, so it counts too that the other threads compute. A
        # thread that waits for a hung GPU spins, so there it does not.
        before, self._computed = self._computed, time.process_time() - time.thread_time()
        is_computing = self._on_cpu and self._computed - before > _BUSY_SECONDS
        return object() if is_computing else self._turns

    async def complete(self, request: CompletionRequest) -> list[Completion]:
        if tell := request.on_tokens:
            loop = asyncio.get_running_loop()
            request = replace(request, on_tokens=lambda ids: loop.call_soon_threadsafe(tell, ids))
        return await asyncio.wrap_future(self.generate(request))

    def generate(self, request: CompletionRequest) -> Future[list[Completion]]:
        """Queue a request. Cancelling the future takes it out of the batch."""
        generation = Generation(request, self._decoder.new_cache(request.caller))
        self._inbox.put(generation)
        return generation.future

    async def compute(self, work: Callable[[], T]) -> T:
        """Run the work on the engine's thread, between steps. A second OpenMP team slows both."""
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    self._check_device()
                    future.set_exception(error)

        self._inbox.put(run)
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    @torch.inference_mode()
    def _loop(self) -> None:
        while self._receive():
            self._schedule()
            if self._running:
                self._take_turn()
                self._step()
        for generation in (*self._running, *self._waiting):
            generation.future.cancel()

    def _receive(self) -> bool:
        """Take in new requests, waiting for one only when idle. Returns False once closed."""
        while not (self._inbox.empty() and (self._running or self._waiting)):
            if self._cores and self._inbox.empty():
                self._cores.leave()
            item = self._inbox.get()
            if item is None:
                return False
            if isinstance(item, Generation):
                self._waiting.append(item)
            else:
                self._take_turn()
                item()
        return True

    def _take_turn(self) -> None:
        self._turns += 1
        if self._cores:
            self._cores.take()

    def _schedule(self) -> None:
        """Admit one request a step at most, so that those under way wait for one prefill only."""
        self._running = [g for g in self._running if not g.future.done()]
        self._waiting = deque(g for g in self._waiting if not g.future.done())
        room = self._capacity - sum(generation.width for generation in self._running)
        if self._waiting and (self._waiting[0].width <= room or not self._running):
            self._running.append(self._waiting.popleft())

    def _step(self) -> None:
        try:
            logits = self._decoder.step([(g.cache, g.next_input) for g in self._running])
        except Exception as error:
            logger.exception("A forward pass failed")
            self._check_device()
            for generation in self._running:
                _settle(generation, error)
            return
        for generation, rows in zip(self._running, logits, strict=True):
            try:
                generation.advance(rows)
            except Exception as error:
                self._check_device()
                _settle(generation, error)
            if not generation.width:
                _settle(generation)

    def _check_device(self) -> None:
        """After an error, count as dead if the GPU is lost, so that the service is replaced."""
        self._fault = self._fault or device_fault()


def _settle(generation: Generation, error: Exception | None = None) -> None:
    with contextlib.suppress(InvalidStateError):  # The caller has just hung up.
        if error:
            generation.future.set_exception(error)
        else:
            generation.future.set_result(generation.completions())
