"""What every stage shares: the retry rule, the registry, and its entry in the record."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx
from prefect import runtime
from prefect.client.schemas import State
from prefect.exceptions import MissingContextError
from prefect.logging import get_logger, get_run_logger

from audition.base.errors import AuditionError, TransientError, explain, summary
from audition.base.home import Home
from audition.base.redaction import redact, redact_logs
from audition.records import StageResult
from audition.registry import Database, Registry, Ticket
from audition.tasks.heartbeat import beating
from audition.tasks.outages import wait_for_prefect
from audition.tasks.termination import end_if_told_to

MINUTE = 60

# Seconds before each retry. Five retries outlast a minute's outage.
_BACKOFF: list[float] = [1, 3, 10, 20, 40]
# How long an attempt waits for a database that has gone away. It is within the shortest deadline.
_OUTAGE_SECONDS = 45

# Prefect warns for each submitted task that a deadline cannot interrupt a blocking call. Every such
# call in these tasks has a timeout of its own.
get_logger("task_runs").addFilter(lambda entry: "in a worker thread" not in str(entry.msg))


def retrying(times: int) -> dict[str, Any]:
    """Return a task's options for retrying transient errors, and no others, with backoff."""
    return {
        "retries": times,
        "retry_delay_seconds": _BACKOFF[:times],
        "retry_jitter_factor": 0.3,
        "retry_condition_fn": if_transient,
    }


def if_transient(task: Any, task_run: Any, state: State[Any]) -> bool:
    if isinstance(state.data, TimeoutError):
        wait_for_prefect()  # If an outage has used up the deadline, it costs one retry, not all.
    return isinstance(state.data, Exception) and isinstance(explained(state.data), TransientError)


def explained(error: BaseException) -> AuditionError:
    """Give any exception in a flow a code and a fix."""
    if isinstance(error, httpx.HTTPError):  # The Hub's and the services' are translated already.
        return TransientError(
            "prefect_unavailable",
            f"The Prefect server did not answer as it should: {summary(error)}",
            "Check that it is running (`audition up`), then try again.",
        )
    return explain(error)


@cache
def registry() -> Registry:
    redact_logs()  # Every flow comes here before it meets a secret.
    database = Database.of(Home.locate(), patience=_OUTAGE_SECONDS)
    database.require_current()
    return Registry(database)


def this_run() -> str:
    """Name the flow run, as the actor of a status change."""
    # The end of its id is used, since the ids of scheduled runs all start with the time.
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
    """A stage under way, through which its task logs and stores its result."""

    ticket: Ticket
    name: str
    cached: bool = False
    finished: bool = True
    """False for a task that leaves others of its stage to run."""

    def log(self, message: str) -> None:
        log(self.ticket, self.name, message)

    def warn(self, message: str) -> None:
        log(self.ticket, self.name, message, logging.WARNING)

    def save(self, field: str, result: StageResult) -> None:
        """Store the result as this field of the submission's record, and log its summary."""
        registry().results.save(self.ticket, field, result)
        self.log(f"{result.summary()}.")


@contextmanager
def stage(ticket: Ticket, name: str) -> Iterator[StageContext]:
    """Time an attempt, and log its error if it fails."""
    end_if_told_to()
    journal, attempt = registry().journal, runtime.task_run.run_count or 1
    journal.begin_stage(ticket, name, attempt)
    current = StageContext(ticket, name)
    try:
        with beating(journal, ticket, name):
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
