"""Measures a service's throughput and latency at each level of concurrency."""

import itertools
import math
import secrets
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from audition.base.errors import AuditionError, PermanentError
from audition.prompting.chat import ChatRequest
from audition.records import LoadLevel
from audition.scoring.batches import for_each
from audition.scoring.quiet import Neighbours
from audition.scoring.topic import everyday_conversations

_LEAST_EACH = 2
_PAUSE_SECONDS = 1
_TRIES = 3

Chat = Callable[[ChatRequest], object]


class _Disturbed(Exception):
    pass


def sweep(
    chat: Chat, concurrency: Iterable[int], requests: int, target: float, others: Neighbours
) -> Iterator[LoadLevel]:
    """Measure level by level, until requests fail or latency is far past the target."""
    conversations = everyday_conversations()
    for number, callers in enumerate(sorted(set(concurrency))):
        try:
            level = _undisturbed(partial(Load, chat, conversations, callers, requests), others)
        except PermanentError as error:
            others.have_stirred()  # It raises if the service was taken away.
            if number and error.code == "profile_failed":
                return
            raise
        yield level
        if level.failed or (number and level.p50 > 3 * target):
            return


def _undisturbed(load: Callable[[], "Load"], others: Neighbours) -> LoadLevel:
    """Measure a level, and start again if users come. The last try is kept, and marked if so."""

    def give_way() -> None:
        if others.have_stirred():
            raise _Disturbed

    for _ in range(_TRIES - 1):
        others.wait_for_quiet()
        with suppress(_Disturbed):
            return load().measure(give_way)
    others.wait_for_quiet()
    stirs = []
    level = load().measure(lambda: stirs.append(others.have_stirred()))
    return level.model_copy(update={"disturbed": any(stirs)})


class Load:
    """A number of callers, who each send a request as soon as their last one is answered.

    A caller's first request is not timed, and each keeps calling until all have finished, so that
    every timed request has met the whole load.
    """

    def __init__(
        self, chat: Chat, conversations: Sequence[ChatRequest], callers: int, requests: int
    ) -> None:
        self._chat, self._conversations, self._callers = chat, conversations, callers
        self._each = max(_LEAST_EACH, math.ceil(requests / callers))
        self._latencies: list[float] = []
        self._rates: list[float] = []
        self._errors: list[AuditionError] = []
        self._finished = threading.Event()

    def measure(self, check: Callable[[], None] = lambda: None) -> LoadLevel:
        """Run the load. `check` is called throughout, in a thread of its own, and may raise."""

        def take_part(caller: int, giving_up: threading.Event) -> None:
            if caller < self._callers:
                return self._call(caller, giving_up)
            while not (giving_up.is_set() or self._finished.wait(0.25)):
                check()
            return check()

        for_each(range(self._callers + 1), take_part, self._callers + 1)
        if len(self._latencies) < 2:
            raise PermanentError(
                "profile_failed",
                f"With {self._callers} at once, nearly every request failed. "
                f"{self._errors[0].message}",
                "Read the service's last lines in `audition logs`, then profile again.",
            )
        cuts = statistics.quantiles(self._latencies, n=10, method="inclusive")
        return LoadLevel(
            concurrency=self._callers,
            throughput=sum(self._rates),
            mean=statistics.fmean(self._latencies),
            p50=cuts[4],
            p90=cuts[8],
            requests=len(self._latencies),
            failed=len(self._errors),
        )

    def _call(self, caller: int, giving_up: threading.Event) -> None:
        def send(number: int) -> float | AuditionError:
            sent = time.perf_counter()
            try:
                self._chat(self._request(caller, number))
            except AuditionError as error:
                giving_up.wait(_PAUSE_SECONDS)
                return error
            return time.perf_counter() - sent

        send(-1)
        began = time.perf_counter()
        timed = [send(number) for number in range(self._each) if not giving_up.is_set()]
        answered = [outcome for outcome in timed if isinstance(outcome, float)]
        self._errors += [outcome for outcome in timed if isinstance(outcome, AuditionError)]
        self._latencies += answered
        self._rates.append(len(answered) / (time.perf_counter() - began) if answered else 0)
        if len(self._rates) == self._callers:
            self._finished.set()
        for number in itertools.count(self._each):
            if giving_up.is_set() or self._finished.is_set():
                return
            send(number)

    def _request(self, caller: int, number: int) -> ChatRequest:
        """Pick a request. Every level starts with the same ones, so that levels can be compared."""
        request = self._conversations[(number * self._callers + caller) % len(self._conversations)]
        # A random start keeps the prompt out of an engine's prefix cache.
        return request.model_copy(update={"memory": f"{secrets.token_hex(3)} {request.memory}"})


def throughput_at(levels: Sequence[LoadLevel], target: float) -> float | None:
    """Interpolate the throughput where p50 first passes the target, before any level failed."""
    whole = list(itertools.takewhile(lambda level: not level.failed, levels))
    for lower, upper in itertools.pairwise(whole):
        if lower.p50 <= target <= upper.p50 and lower.p50 < upper.p50:
            way = (target - lower.p50) / (upper.p50 - lower.p50)
            return lower.throughput + way * (upper.throughput - lower.throughput)
    return None
