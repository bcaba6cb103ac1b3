"""Ends a deploy that will not finish: no service is left, and the record says why."""

import logging
from contextlib import suppress
from typing import Any

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State, StateType
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterTags
from prefect.states import Cancelled, Cancelling

from audition.blocks import FolderStorage, LocalServices
from audition.errors import Failure, PermanentError, SupersededError, TransientError
from audition.records import Status
from audition.registry import Ticket
from audition.tasks.obtain import conversion_tag
from audition.tasks.release import delete_builds
from audition.tasks.stage import MINUTE, log, registry, retrying, this_run


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def abandon(ticket: Ticket, failure: Failure) -> None:
    _abandon(ticket, failure, this_run())


def abandon_interrupted(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """The hook for a run that was cancelled or has crashed, and so cannot clean up itself."""
    if ticket := registry().submissions.ticket_of_run(str(flow_run.id)):
        error: PermanentError | TransientError = PermanentError(
            "cancelled", "The deploy was cancelled.", "Redeploy to start again."
        )
        if state.is_crashed():
            message = f"The deploy's run crashed: {state.message}"
            error = TransientError("run_crashed", message, "Check the free memory, then redeploy.")
        _abandon(ticket, error.failure, f"{flow.name} run {str(flow_run.id)[:8]}")


def _abandon(ticket: Ticket, failure: Failure, actor: str) -> None:
    record = registry().records.get(ticket.submission_id)
    if (record.status, record.epoch) == (Status.DEPLOYED, ticket.epoch):
        return
    runtime = LocalServices.current().runtime()
    if lines := runtime.recent_log(ticket.submission_id, ticket.epoch):
        log(ticket, None, f"The service's last lines:\n{lines}")
    # The status changes last, so that whoever sees `failed` sees it with nothing left running.
    runtime.delete(ticket.submission_id, ticket.epoch)
    _cancel_conversions(ticket)
    with suppress(SupersededError):
        _drop_useless_artifacts(ticket, failure)
    registry().journal.close_stages(ticket)
    if registry().submissions.fail(ticket, failure, actor=actor):
        log(ticket, None, str(failure.exception()), logging.ERROR)


def _cancel_conversions(ticket: Ticket) -> None:
    mine = FlowRunFilter(tags=FlowRunFilterTags(all_=[conversion_tag(ticket)]))
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=mine):
            if run.state and not run.state.is_final():
                waiting = run.state.type == StateType.SCHEDULED
                client.set_flow_run_state(run.id, Cancelled() if waiting else Cancelling())


def _drop_useless_artifacts(ticket: Ticket, failure: Failure) -> None:
    artifacts, submission_id = registry().artifacts, ticket.submission_id
    if failure.code == "artifact_corrupt":
        store = FolderStorage.current().store()
        for build in artifacts.builds(submission_id):
            if store.uri(build.prefix) in failure.message:
                artifacts.discard(build)
    # Weights that cannot be converted never will be, so nothing is worth keeping for a redeploy.
    in_conversion = [
        artifacts.failure(submission_id, role) for role in artifacts.roles(submission_id)
    ]
    if failure.kind != "transient" and failure in in_conversion:
        delete_builds(artifacts.release(submission_id, only_with=ticket))
