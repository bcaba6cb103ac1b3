"""The verbs that start and stop a home's background processes."""

import logging
from contextlib import suppress

from audition.base.errors import RefusedError, TransientError
from audition.embedded.control import StackInfo
from audition.operations.context import Context
from audition.operations.reading import list_models
from audition.operations.submitting import redeploy
from audition.operations.waiting import Waiter
from audition.reconciling.service_faults import runtime_fault
from audition.records import Record, Status
from audition.runtime import LocalRuntime

logger = logging.getLogger(__name__)


def up(context: Context) -> StackInfo:
    """Start the stack and its gateway, bring back local services, and reconcile."""
    api = context.stack.start(reconcile=False)
    gateway_url = context.stack.start_gateway(api)
    # One at a time: side by side, they would slow each other's stress checks.
    stopped = [each for each in list_models(context, Status.DEPLOYED) if _is_down(context, each)]
    restarted = [_bring_back(context, record) for record in stopped]
    if context.registry.records.counts():
        _reconcile(context)
    return StackInfo(
        home=str(context.home.root),
        prefect_url=api.url.removesuffix("/api"),
        prefect_password=api.own_auth,
        prefect_api_url=api.url_with_password,
        gateway_url=gateway_url,
        restored=[r.submission_id for r in restarted if r.status == Status.DEPLOYED],
        not_restored=[r.submission_id for r in restarted if r.status != Status.DEPLOYED],
    )


def down(context: Context) -> StackInfo:
    return StackInfo(home=str(context.home.root), stopped_processes=context.stack.stop())


def _is_down(context: Context, record: Record) -> bool:
    from audition.runtime.caller import ServiceCaller

    if record.placement:  # It is on a cluster, which restarts it, and may be out of reach.
        return False
    if record.endpoint is None:  # As in a home that was restored from a backup.
        return True
    if record.service and record.is_asleep:
        known = context.registry.services.get(record.service.id)
        return bool(known and runtime_fault(known, LocalRuntime(context.home)))
    with ServiceCaller(record.endpoint, record.submission_id) as service:
        return not service.is_ready(timeout=10)


def _bring_back(context: Context, record: Record) -> Record:
    now = context.record(record.submission_id)
    if now.status == Status.DEPLOYED and not _is_down(context, now):
        return now  # It shares a service that another's redeploy has started.
    logger.info("Bringing %s back", record.submission_id)
    with suppress(RefusedError):  # A scheduled reconcile may have seen to it meanwhile.
        if now.epoch == record.epoch:
            redeploy(context, record.submission_id)
    return Waiter(context).while_pending(record.submission_id)


def _reconcile(context: Context) -> None:
    from audition.operations.reconciling import reconcile

    try:
        outcome = reconcile(context, dry_run=False, wait=False)
    except TransientError as error:  # The stack is up, and its schedule tries again.
        logger.warning("%s", error)
        return
    for row in outcome.rows():
        logger.info("Repaired: %s %s: %s", *row)
