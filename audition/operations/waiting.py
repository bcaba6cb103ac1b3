"""Follows a flow run until its submission has settled."""

import time
from collections.abc import Callable

from audition.base.errors import Failure, PermanentError, TransientError
from audition.embedded.control import Stack
from audition.prefect_api import PrefectApi, RunState
from audition.records import FollowUpName, Record, Status
from audition.registry import Registry, Ticket

OnUpdate = Callable[[Record], None]

_POLL_SECONDS = 0.2
_POLLS_PER_RUN_CHECK = 10
# How long a server may be away, and how long a dead run's hook has to record the failure itself.
_OUTAGE_SECONDS = 90
_HOOK_SECONDS = 20
# How long to give a run that has settled its submission to publish its report.
_REPORT_SECONDS = 10

CANCELLED = PermanentError("cancelled", "The run was cancelled.", "Start it again.").failure


class Waiter:
    def __init__(self, stack: Stack, registry: Registry, timeout: float | None) -> None:
        self._stack, self._registry, self._timeout = stack, registry, timeout
        self._started = self._last_answer = time.monotonic()
        self._api: PrefectApi | None = None

    def until_settled(self, submission_id: str, on_update: OnUpdate | None) -> Record:
        """Wait for the submission to leave `pending`."""
        polls, ended_at = 0, None
        while (record := self._record(submission_id)).status == Status.PENDING:
            if on_update:
                on_update(record)
            if record.flow_run_id and polls % _POLLS_PER_RUN_CHECK == 0:
                state = self._state(record.flow_run_id)
                ended_at = (ended_at or time.monotonic()) if state and state.is_final else None
                if state and ended_at and time.monotonic() - ended_at > _HOOK_SECONDS:
                    self._fail(record, state)
            polls += 1
            self._pause(submission_id)
        if polls and record.flow_run_id:
            self._let_finish(record.flow_run_id)
        if on_update:
            on_update(record)
        return record

    def until_finished(
        self, submission_id: str, run_id: str, meanwhile: Callable[[], None] = lambda: None
    ) -> RunState:
        while not ((state := self._state(run_id)) and state.is_final):
            meanwhile()
            self._pause(submission_id)
        return state

    def until_followed_up(
        self, submission_id: str, flow: FollowUpName, run_id: str, on_update: OnUpdate | None
    ) -> Record:
        """Wait for the run, and for any that takes its place. `follow_ups` says how it ended."""
        while True:
            record = self._record(submission_id)
            latest = record.follow_ups[flow]
            if on_update:
                on_update(record)
            if (state := self._state(run_id)) and state.is_final:
                if latest.has_ended:
                    return record
                if latest.flow_run_id == run_id:
                    self._registry.follow_ups.end(run_id, _unsettled(state, flow))
                run_id = latest.flow_run_id
            self._pause(submission_id, 5)

    def until_torn_down(self, submission_id: str) -> None:
        api = self._stack.start()
        wanted = {
            "flow_runs": {"name": {"any_": [submission_id]}},
            "flows": {"name": {"any_": ["teardown"]}},
            "sort": "EXPECTED_START_TIME_DESC",
            "limit": 1,
        }
        for run in api.call("POST", "/flow_runs/filter", wanted):
            self.until_finished(submission_id, run["id"]).require_completed(
                "teardown", submission_id
            )

    def _record(self, submission_id: str) -> Record:
        """The run outlasts a short outage of the registry, and so does the wait for it."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return self._registry.records.get(submission_id)
            except TransientError:
                if time.monotonic() > deadline:
                    raise
                self._pause(submission_id, 5)

    def _let_finish(self, run_id: str) -> None:
        deadline = time.monotonic() + _REPORT_SECONDS
        try:
            while (
                time.monotonic() < deadline
                and (state := self._state(run_id))
                and not state.is_final
            ):
                time.sleep(_POLL_SECONDS)
        except TransientError:
            return  # The submission has settled, which is all that the caller asked.

    def _state(self, run_id: str) -> RunState | None:
        """None during a short outage."""
        self._api = self._api or self._stack.api()
        if self._api is None or self._stack.has_lost_its_runner():
            raise TransientError(
                "stack_failed",
                "The stack, or its runner, has stopped, so no run can start.",
                "Run `audition up`.",
            )
        try:
            state = self._api.run_state(run_id)
        except TransientError:
            if time.monotonic() - self._last_answer > _OUTAGE_SECONDS:
                raise
            return None
        self._last_answer = time.monotonic()
        return state

    def _fail(self, record: Record, state: RunState) -> None:
        error = TransientError(
            "run_crashed",
            f"The flow run ended as {state.type} without settling the deploy. {state.message}",
            "Read the run's log in the Prefect UI, then redeploy.",
        )
        ticket = Ticket(record.submission_id, record.epoch)
        self._registry.journal.close_stages(ticket)
        failure = CANCELLED if state.type == "CANCELLED" else error.failure
        self._registry.submissions.fail(ticket, failure, actor="a waiting client")

    def _pause(self, submission_id: str, polls: int = 1) -> None:
        if self._timeout is not None and time.monotonic() - self._started > self._timeout:
            raise TimeoutError(
                f"{submission_id} has not settled in {self._timeout:g} s; it goes on."
            )
        time.sleep(polls * _POLL_SECONDS)


def _unsettled(state: RunState, flow: str) -> Failure:
    if state.type == "CANCELLED":
        return CANCELLED
    return TransientError(
        "run_crashed",
        f"The flow run ended as {state.type}. {state.message}",
        f"Read the run's log in the Prefect UI, then run `audition {flow}` again.",
    ).failure
