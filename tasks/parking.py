"""The stages of `parking`. Each also finishes what a run that died has left half done."""

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import PermanentError
from audition.blocks import EvaluationSettings, RetirementPolicy, current_services
from audition.reconciling.parking import Planner, to_start, to_stop
from audition.tasks.service import lifecycle
from audition.tasks.stage import MINUTE, registry, retrying


@task(**retrying(3), cache_policy=NO_CACHE, timeout_seconds=2 * MINUTE)
def choose_services() -> list[str]:
    """Record which services are to be parked and woken. Returns all that are to be stopped."""
    services = current_services()
    policy, evaluation = RetirementPolicy.current(), EvaluationSettings.current()
    planner = Planner(registry(), services.parking, services.gpu_budget, policy, evaluation)
    moves = registry().slots.rearrange(planner.moves)
    for verb, reasons in (("Parking", moves.park), ("Waking", moves.wake)):
        for name, reason in reasons.items():
            get_run_logger().info("%s %s: %s.", verb, name, reason)
    return [each.name for each in to_stop(registry().services.all())]


@task(
    **retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE, task_run_name="park-{name}"
)
def stop_parked(name: str) -> None:
    lifecycle().settle(name)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=MINUTE)
def waking() -> list[str]:
    """Return the services to start, or none while another run has yet to stop one for them."""
    known = registry().services.all()
    return [] if to_stop(known) else [each.name for each in to_start(known)]


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE, task_run_name="wake-{name}")
def wake(name: str) -> None:
    """Create the service. Whoever watches the services sees it become ready."""
    for service in to_start(filter(None, [registry().services.get(name)])):
        try:
            lifecycle().start(service)
        except PermanentError:  # `reconcile` then redeploys its submissions, which say why.
            registry().services.note_created(service.id, None)
            raise
