"""Follows a flow run to its end, in the same way here and through a gateway."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from audition.base.errors import TransientError
from audition.base.polling import wait_until
from audition.operations import runs
from audition.operations.backend import Backend
from audition.operations.reading import show
from audition.prefect_api import RunState
from audition.prefect_http import OUTAGE_SECONDS as PREFECT_OUTAGE_SECONDS
from audition.records import FollowUpName, Record, Status

logger = logging.getLogger(__name__)

T = TypeVar("T")

OnUpdate = Callable[[Record], None]

# How long the registry or a gateway may be away. A run outlasts that, and so does a wait.
_OUTAGE_SECONDS = 90
# How long Prefect is away before the wait says so.
_QUIET_SECONDS = 10
# How long a dead run's hook has to record the failure itself.
_HOOK_SECONDS = 20
# How long a run that has settled its submission has to publish its report.
_REPORT_SECONDS = 10
_POLLS_PER_RUN_CHECK = 10
_FOLLOW_UP_POLL_SECONDS = 1
# A run's state is asked for less often as the wait goes on, since Prefect Cloud limits requests.
_PAUSE_SHARE, _LONGEST_PAUSE_SECONDS = 0.1, 3


class Waiter:
    def __init__(
        self, backend: Backend, timeout: float | None = None, on_update: OnUpdate | None = None
    ) -> None:
        self._backend, self._timeout, self._on_update = backend, timeout, on_update
        self._outages: dict[str, float] = {}
        self._has_warned = False

    def while_pending(self, submission_id: str) -> Record:
        """Wait for the submission to leave `pending`."""
        ended_at: dict[str, float] = {}
        for poll, record in enumerate(self._records(submission_id)):
            run_id = record.flow_run_id
            if record.status != Status.PENDING:
                break
            if run_id and poll % _POLLS_PER_RUN_CHECK == 0 and self._has_ended(record, run_id):
                ended = ended_at.setdefault(run_id, time.monotonic())
                if time.monotonic() - ended >= _HOOK_SECONDS:
                    self._settle(submission_id, run_id)
        if poll and run_id:
            with suppress(TransientError):  # It has settled, which is all that the caller asked.
                has_ended = partial(self._has_ended, record, run_id)
                wait_until(has_ended, every=self._backend.poll_seconds, seconds=_REPORT_SECONDS)
        return record

    def until_followed_up(self, submission_id: str, flow: FollowUpName, run_id: str) -> Record:
        """Wait for the run, and for any that takes its place. `follow_ups` says how it ended."""
        for record in self._records(submission_id, every=_FOLLOW_UP_POLL_SECONDS):
            latest = record.follow_ups[flow]
            if self._has_ended(record, run_id):
                if latest.has_ended:
                    break
                if latest.flow_run_id == run_id:
                    self._settle(submission_id, run_id)
                run_id = latest.flow_run_id
        return record

    def until_run_succeeds(self, submission_id: str, flow: str, run_id: str) -> None:
        """Wait for one of the submission's runs, and raise unless it completes."""
        read = partial(self._backend.call, runs.run_state, submission_id, run_id)
        fix = f"Read `audition logs {submission_id}`, then run it again; it resumes."
        self._final_state(read).require_completed(f"The {flow} of {submission_id}", fix)

    def until_run_ends(self, run_id: str, meanwhile: Callable[[], None] = lambda: None) -> RunState:
        """Wait for a run that belongs to no submission, calling `meanwhile` at each poll."""

        def read() -> RunState:
            meanwhile()
            return self._backend.call(runs.any_run_state, run_id)

        return self._final_state(read)

    def until_read(self, read: Callable[[], T]) -> T:
        """Read something, waiting out an outage."""
        answers = (self._patiently("read", lambda: [read()]) for _ in self._polls("The run", 1))
        return next(filter(None, answers))[0]

    def until_found(self, read: Callable[[], T | None]) -> T:
        """Read something until it is there, waiting out an outage."""
        answers = (self._patiently("read", read) for _ in self._polls("The run", slowing=True))
        return next(answer for answer in answers if answer is not None)

    def _records(self, submission_id: str, every: float = 0) -> Iterator[Record]:
        """The record at each poll, for ever."""
        read = partial(self._backend.call, show, submission_id)
        for _ in self._polls(submission_id, every):
            if record := self._patiently("record", read):
                if self._on_update:
                    self._on_update(record)
                yield record

    def _final_state(self, read: Callable[[], RunState]) -> RunState:
        states = (self._patiently("run", read) for _ in self._polls("The run", slowing=True))
        return next(state for state in states if state and state.is_final)

    def _has_ended(self, record: Record, run_id: str) -> bool:
        read = partial(self._backend.call, runs.run_state, record.submission_id, run_id)
        state = self._patiently("run", read)
        return state is not None and state.is_final

    def _settle(self, submission_id: str, run_id: str) -> None:
        self._patiently("settle", partial(self._backend.call, runs.settle, submission_id, run_id))

    def _polls(self, subject: str, every: float = 0, *, slowing: bool = False) -> Iterator[None]:
        """Yield once for each poll, until the timeout."""
        started = time.monotonic()
        while True:
            yield
            waited = time.monotonic() - started
            if self._timeout is not None and waited > self._timeout:
                raise TimeoutError(f"{subject} has not settled in {self._timeout:g} s; it goes on.")
            slowed = min(waited * _PAUSE_SHARE, _LONGEST_PAUSE_SECONDS) if slowing else 0
            time.sleep(max(every, slowed, self._backend.poll_seconds))

    def _patiently(self, what: str, read: Callable[[], T]) -> T | None:
        """Read something, or return None during an outage that a run would outlast."""
        try:
            answer = read()
        except TransientError as error:
            away = time.monotonic() - self._outages.setdefault(what, time.monotonic())
            is_prefect = error.code == "prefect_unavailable"
            limit = PREFECT_OUTAGE_SECONDS if is_prefect else _OUTAGE_SECONDS
            if error.code == "stack_failed" or away > limit:
                raise
            if is_prefect and away > _QUIET_SECONDS and not self._has_warned:
                self._has_warned = True
                logger.warning("%s Waiting for it to come back; the run goes on.", error.message)
            return None
        self._outages.pop(what, None)
        return answer
