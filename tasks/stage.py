"""What every stage shares: the retry rule, the registry, and its entry in the record."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

import httpx
from prefect import runtime
from prefect._internal.control_listener import get_intent
from prefect.client.schemas import State
from prefect.exceptions import MissingContextError, TerminationSignal
from prefect.logging import get_logger, get_run_logger

from audition.base.errors import (
    AuditionError,
    Failure,
    PermanentError,
    TransientError,
    explain,
    redact,
    summary,
)
from audition.base.home import Home
from audition.base.redaction import redact_logs
from audition.registry import Database, Registry, Ticket

MINUTE = 60

# Seconds before each retry. Five retries outlast a minute's outage.
_BACKOFF: list[float] = [1, 3, 10, 20, 40]
# How long an attempt waits for a database that has gone away. It is within the shortest deadline.
_OUTAGE_SECONDS = 45

# Prefect warns for each submitted task that a deadline cannot interrupt a blocking call. Every such
# call in these tasks has a timeout of its own.
get_logger("task_runs").addFilter(lambda entry: "in a worker thread" not in str(entry.msg))


class Retries(TypedDict):
    retries: int
    retry_delay_seconds: list[float]
    retry_jitter_factor: float
    retry_condition_fn: Callable[..., bool]


def retrying(times: int) -> Retries:
    """A task's options for retrying transient errors, and no others, with backoff and jitter."""
    return Retries(
        retries=times,
        retry_delay_seconds=_BACKOFF[:times],
        retry_jitter_factor=0.3,
        retry_condition_fn=if_transient,
    )


def if_transient(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, Exception) and isinstance(explained(state.data), TransientError)


def explained(error: BaseException) -> AuditionError:
    if isinstance(error, httpx.HTTPError):  # The Hub's and the services' are translated already.
        return TransientError(
            "prefect_unavailable",
            f"The Prefect server did not answer as it should: {summary(error)}",
            "Check that it is running (`audition up`), then try again.",
        )
    return explain(error)


def end_if_told_to() -> None:
    """Raise Prefect's stop signal again, in a run that was cancelled or whose pod was deleted.

    Importing torch can swallow the signal and leave numpy half loaded. The run would go on, fail,
    and blame a submission that another pod has taken up by then.
    """
    if get_intent() is not None:
        raise TerminationSignal(signal.SIGTERM)


def interruption(state: State[Any], what: str, remedy: str) -> Failure:
    """For a hook: why a run that was cancelled or has crashed did not finish."""
    if state.is_crashed():
        message = f"The run of {what} crashed: {state.message}"
        return TransientError(
            "run_crashed", message, f"Check the free memory, then {remedy}."
        ).failure
    fix = f"To start again, {remedy}."
    return PermanentError("cancelled", f"The run of {what} was cancelled.", fix).failure


@cache
def registry() -> Registry:
    redact_logs()  # Every flow comes here before it meets a secret.
    database = Database.of(Home.locate(), patience=_OUTAGE_SECONDS)
    database.require_current()
    return Registry(database)


def this_run() -> str:
    """The flow run, as the actor of a status change."""
    # The end of its id: those of scheduled runs start with the time, and so alike.
    return f"{runtime.flow_run.flow_name} run {str(runtime.flow_run.id)[-8:]}"


def log(ticket: Ticket, stage: str | None, message: str, level: int = logging.INFO) -> None:
    """Write to the run's log in Prefect, and to the submission's."""
    try:
        get_run_logger().log(level, "%s", redact(message))
    except MissingContextError:  # A hook, or a library's own thread.
        get_logger("audition").log(level, "%s", redact(message))
    registry().journal.log(ticket.submission_id, logging.getLevelName(level), stage, message)


@dataclass
class StageContext:
    ticket: Ticket
    name: str
    cached: bool = False
    finished: bool = True
    """False for a task that leaves others of its stage to run."""

    def log(self, message: str) -> None:
        log(self.ticket, self.name, message)

    def warn(self, message: str) -> None:
        log(self.ticket, self.name, message, logging.WARNING)


@contextmanager
def stage(ticket: Ticket, name: str) -> Iterator[StageContext]:
    """Time an attempt, and log its error if it fails."""
    end_if_told_to()
    journal, attempt = registry().journal, runtime.task_run.run_count or 1
    journal.begin_stage(ticket, name, attempt)
    current = StageContext(ticket, name)
    try:
        yield current
    except Exception as cause:
        end_if_told_to()
        error = explained(cause)
        with suppress(TransientError):  # The registry may be what has failed.
            journal.update_stage(ticket, name, state="failed")
            log(ticket, name, f"Attempt {attempt} failed: {error.message}", logging.WARNING)
        if error is cause:
            raise
        raise error from cause
    state = {"state": "done"} if current.finished else {}
    journal.update_stage(ticket, name, cached=current.cached, **state)
