"""Ends a deploy that will not finish: no service is left, and the record says why."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State

from audition.base.errors import Failure, PlatformError, SupersededError, TransientError
from audition.reconciling.artifacts import discard_if_damaged, release_if_unconvertible
from audition.reconciling.endings import run_failure, settle
from audition.records import Status
from audition.registry import Ticket
from audition.tasks.conversion_run import stop_conversions
from audition.tasks.events import announce_changes
from audition.tasks.release import delete_builds
from audition.tasks.service import lifecycle
from audition.tasks.stage import MINUTE, log, registry, retrying, this_run
from audition.tasks.termination import end_if_told_to

_RETRIES = 5


@task(**retrying(_RETRIES), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def abandon(ticket: Ticket, failure: Failure) -> None:
    end_if_told_to()
    _abandon(ticket, failure, this_run(), may_retry=runtime.task_run.run_count <= _RETRIES)


def abandon_interrupted(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Clean up after a run that was cancelled or has crashed. Prefect calls this as a hook."""
    if ticket := registry().submissions.ticket_of_run(str(flow_run.id)):
        failure = run_failure(state.type.value, state.message)
        _abandon(ticket, failure, f"{flow.name} run {str(flow_run.id)[-8:]}")


def _abandon(ticket: Ticket, failure: Failure, actor: str, *, may_retry: bool = False) -> None:
    record = registry().records.get(ticket.submission_id)
    if (record.status, record.epoch) == (Status.DEPLOYED, ticket.epoch):
        return
    # The status changes last, so that whoever sees `failed` sees it with nothing left running.
    for clear in (_remove_service, stop_conversions, partial(_drop_useless_artifacts, failure)):
        try:
            with suppress(SupersededError):
                clear(ticket)
        except (PlatformError, TransientError) as error:
            # What refused the deploy may refuse this too, and the record must still say why.
            if isinstance(error, TransientError) and may_retry:
                raise
            log(ticket, None, f"Not all was cleared away. {error}", logging.WARNING)
    if settle(registry(), ticket, failure, actor=actor):
        log(ticket, None, str(failure.exception()), logging.ERROR)
    announce_changes()


def _remove_service(ticket: Ticket) -> None:
    services = lifecycle()
    if lines := services.recent_log(ticket):
        log(ticket, None, f"The service's last lines:\n{lines}")
    services.release(ticket)


def _drop_useless_artifacts(failure: Failure, ticket: Ticket) -> None:
    discard_if_damaged(registry(), ticket, failure)
    delete_builds(release_if_unconvertible(registry(), ticket, failure))
