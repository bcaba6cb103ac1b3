"""A profile's stages: a service of its own, a sweep of the load, and the service's removal."""

import logging
import time
from datetime import UTC, datetime
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State

from audition.base.errors import PlatformError
from audition.blocks import DeployPolicy, ProfilerSettings
from audition.blocks.current import current_services
from audition.records import Profile
from audition.registry.follow_ups import FollowUpLease
from audition.runtime.caller import ServiceCaller
from audition.scoring.profiler import sweep, throughput_at
from audition.submission.policy import MAX_READY_SECONDS
from audition.tasks.follow_ups import neighbours
from audition.tasks.service import await_service, remove_services, service_spec, start_service
from audition.tasks.stage import MINUTE, StageContext, log, registry, retrying

_POLL_SECONDS = 2
# By whether services share one machine.
_LEVELS = {True: [1, 2, 4], False: [1, 2, 4, 8, 16, 32]}
_REQUESTS = {True: 8, False: 64}


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def delete_profiler(turn: FollowUpLease) -> None:
    _delete(turn)


def delete_interrupted_profiler(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """The hook for a run that was cancelled or has crashed."""
    if turn := registry().follow_ups.turn_of_run(str(flow_run.id)):
        _delete(turn)


def _delete(turn: FollowUpLease) -> None:
    """Unless a later profile has begun: the service is then that one's."""
    latest = registry().records.get(turn.submission_id).follow_ups["profile"]
    if latest.flow_run_id == turn.run_id and remove_services(turn.ticket, "profiler"):
        log(turn.ticket, turn.flow, "Removed the profiler's service.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=2 * 60 * MINUTE + MINUTE)
def reserve_profiler_gpus(turn: FollowUpLease) -> None:
    services, patience = current_services(), ProfilerSettings.current().gpu_wait_seconds
    placement, budget = registry().records.get(turn.submission_id).placement, services.gpu_budget
    gpus = placement.gpu_count if placement else 0
    can_ever_fit = budget is None or services.gpus_held(placement) + gpus <= budget
    deadline = time.monotonic() + patience * can_ever_fit
    while (place := registry().gpus.ask(turn.ticket, "profiler", gpus, budget)) is not None:
        if time.monotonic() >= deadline:
            raise PlatformError(
                "no_spare_gpus",
                f"A profile needs {gpus} more of the budget's {budget} GPUs, and they are in use.",
                "Run `audition profile` when there is room, or raise `gpu_budget`.",
            )
        registry().follow_ups.report(turn, f"number {place} in the queue for GPUs")
        time.sleep(_POLL_SECONDS)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def create_profiler(turn: FollowUpLease) -> str:
    registry().follow_ups.report(turn, "starting its service")
    return start_service(service_spec(turn.ticket, current_services(), "profiler"))


@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=MAX_READY_SECONDS + MINUTE)
def wait_for_profiler(turn: FollowUpLease, endpoint: str) -> None:
    try:
        current = StageContext(turn.ticket, turn.flow)
        await_service(current, endpoint, "profiler", lambda: registry().follow_ups.check(turn))
    except Exception:
        runtime = current_services().runtime()
        if lines := runtime.recent_log(turn.submission_id, turn.ticket.epoch, "profiler"):
            log(turn.ticket, turn.flow, f"The service's last lines:\n{lines}", logging.WARNING)
        raise


@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=2 * 60 * MINUTE)
def sweep_load(turn: FollowUpLease, endpoint: str) -> None:
    settings, shared = ProfilerSettings.current(), current_services().shares_one_machine
    target, timeout = (
        settings.latency_target_seconds,
        10 * DeployPolicy.current().max_latency_seconds,
    )
    levels = []
    with ServiceCaller(endpoint, turn.submission_id) as service, neighbours(turn) as others:
        registry().follow_ups.report(turn, "measuring")
        for level in sweep(
            lambda request: service.chat(request, timeout),
            settings.concurrency_levels or _LEVELS[shared],
            settings.requests_per_level or _REQUESTS[shared],
            target,
            others,
        ):
            levels.append(level)
            said = f"{level.throughput:.3g} replies/s with {level.concurrency} at once"
            registry().follow_ups.report(turn, said)
            log(turn.ticket, turn.flow, f"{said}, at a p50 of {level.p50:.3g} s.")
    profile = Profile(
        levels=levels,
        latency_target=target,
        throughput_at_target=throughput_at(levels, target),
        timestamp=datetime.now(UTC),
    )
    registry().follow_ups.save(turn, "profile", profile)
