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
from audition.registry.slots import Room
from audition.runtime.caller import ServiceCaller
from audition.scoring.follow_ups import profile_load
from audition.scoring.profiler import sweep, throughput_at
from audition.submission.policy import MAX_READY_SECONDS
from audition.tasks.follow_ups import neighbours
from audition.tasks.service import await_service, join_service, lifecycle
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
    if latest.flow_run_id == turn.run_id and lifecycle().release(turn.ticket, ["profiler"]):
        log(turn.ticket, turn.flow, "Removed the profiler's service.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=2 * 60 * MINUTE + MINUTE)
def reserve_profiler_gpus(turn: FollowUpLease) -> None:
    services, patience = current_services(), ProfilerSettings.current().gpu_wait_seconds
    placement = registry().records.get(turn.submission_id).placement
    room = Room(services.parking.max_running, services.gpu_budget)
    join_service(turn.ticket, "profiler")
    gpus = registry().sharing.service_of(turn.ticket, "profiler").gpus
    can_ever_fit = services.parking.parks or room.holds([services.gpus_held(placement), gpus])

    def is_granted() -> bool:
        place = registry().slots.ask(turn.ticket, "profiler", room)
        if place is not None:
            registry().follow_ups.report(turn, f"number {place} in the queue for a service")
        return place is None

    if not wait_until(is_granted, every=2, seconds=patience if can_ever_fit else 0):
        raise PlatformError(
            "no_spare_gpus",
            f"A profile needs a service of its own, and there is no {room}.",
            "Run `audition profile` when there is room, or raise that limit.",
        )


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def create_profiler(turn: FollowUpLease) -> str:
    registry().follow_ups.report(turn, "starting its service")
    return lifecycle().start_for(turn.ticket, "profiler")


@task(retries=0, cache_policy=NO_CACHE, timeout_seconds=MAX_READY_SECONDS + MINUTE)
def wait_for_profiler(turn: FollowUpLease, endpoint: str) -> None:
    current = StageContext(turn.ticket, turn.flow)
    try:
        await_service(current, "profiler", endpoint, lambda: registry().follow_ups.check(turn))
    except Exception:
        if lines := lifecycle().recent_log(turn.ticket, "profiler"):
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
