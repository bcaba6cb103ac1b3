"""A profile's stages: a service of its own, a sweep of the load, and the service's removal."""

from datetime import UTC, datetime
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun, State

from audition.base.errors import PlatformError
from audition.base.polling import wait_until
from audition.blocks import DeployPolicy, ProfilerSettings, current_services
from audition.records import Profile
from audition.registry.follow_ups import FollowUpLease
from audition.runtime.caller import ServiceCaller
from audition.runtime.lifecycle import remove
from audition.scoring.follow_ups import profile_load
from audition.scoring.profiler import sweep, throughput_at
from audition.submission.policy import MAX_READY_SECONDS
from audition.tasks.follow_ups import neighbours
from audition.tasks.service import await_service, service_spec, start_service
from audition.tasks.stage import MINUTE, StageContext, log, registry, retrying


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def delete_profiler(turn: FollowUpLease) -> None:
    _delete(turn)


def delete_interrupted_profiler(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Remove the service of a run that was cancelled or has crashed. Prefect calls this hook."""
    if turn := registry().follow_ups.turn_of_run(str(flow_run.id)):
        _delete(turn)


def _delete(turn: FollowUpLease) -> None:
    """Remove the profiler's service, unless a later profile has begun and so owns it."""
    latest = registry().records.get(turn.submission_id).follow_ups["profile"]
    runtime, service = current_services().runtime(), turn.ticket.service("profiler")
    if latest.flow_run_id == turn.run_id and remove(registry(), runtime, service):
        log(turn.ticket, turn.flow, "Removed the profiler's service.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=2 * 60 * MINUTE + MINUTE)
def reserve_profiler_gpus(turn: FollowUpLease) -> None:
    services, patience = current_services(), ProfilerSettings.current().gpu_wait_seconds
    placement, budget = registry().records.get(turn.submission_id).placement, services.gpu_budget
    gpus = placement.gpu_count if placement else 0
    can_ever_fit = budget is None or services.gpus_held(placement) + gpus <= budget

    def is_granted() -> bool:
        place = registry().gpus.ask(turn.ticket.service("profiler"), gpus, budget)
        if place is not None:
            registry().follow_ups.report(turn, f"number {place} in the queue for GPUs")
        return place is None

    if not wait_until(is_granted, every=2, seconds=patience if can_ever_fit else 0):
        raise PlatformError(
            "no_spare_gpus",
            f"A profile needs {gpus} more of the budget's {budget} GPUs, and they are in use.",
            "Run `audition profile` when there is room, or raise `gpu_budget`.",
        )


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def create_profiler(turn: FollowUpLease) -> str:
    registry().follow_ups.report(turn, "starting its service")
    return start_service(service_spec(turn.ticket.service("profiler")))


@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=MAX_READY_SECONDS + MINUTE)
def wait_for_profiler(turn: FollowUpLease, endpoint: str) -> None:
    current, service = StageContext(turn.ticket, turn.flow), turn.ticket.service("profiler")
    try:
        await_service(current, service, endpoint, lambda: registry().follow_ups.check(turn))
    except Exception:
        if lines := current_services().runtime().recent_log(service):
            current.warn(f"The service's last lines:\n{lines}")
        raise


@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=2 * 60 * MINUTE)
def sweep_load(turn: FollowUpLease, endpoint: str) -> None:
    settings = ProfilerSettings.current()
    load = profile_load(settings, on_cluster=current_services().on_cluster)
    target = settings.latency_target_seconds
    timeout = 10 * DeployPolicy.current().max_latency_seconds
    levels = []
    with ServiceCaller(endpoint, turn.submission_id) as service, neighbours(turn) as others:
        registry().follow_ups.report(turn, "measuring")
        for level in sweep(lambda request: service.chat(request, timeout), *load, target, others):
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
    registry().results.save(turn, "profile", profile)
