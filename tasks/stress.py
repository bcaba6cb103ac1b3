"""Checks that a new service answers a run of requests, and fast enough."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.polling import wait_until
from audition.blocks import DeployPolicy
from audition.registry import Ticket
from audition.runtime.caller import ServiceCaller
from audition.scoring.stress import enforce, run_stress
from audition.submission.policy import MAX_STRESS_SECONDS
from audition.tasks.stage import MINUTE, log, registry, retrying, stage


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=24 * 60 * MINUTE)
def wait_for_check_turn(ticket: Ticket) -> None:
    """Wait for the stress checks of other deploys on this service, which would slow this one."""
    take = partial(registry().sharing.take_check_turn, ticket, _request_timeout())
    if not take():
        log(ticket, None, "Waiting for another deploy's stress check of the same service.")
        wait_until(take, every=0.5)


# A verdict is permanent. The retries are for the registry and Prefect.
@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MAX_STRESS_SECONDS)
def stress_check(ticket: Ticket, endpoint: str) -> None:
    policy = DeployPolicy.current()
    timeout = _request_timeout()
    with (
        stage(ticket, "stress_check") as current,
        ServiceCaller(endpoint, ticket.submission_id, keeps_prompts=False) as service,
    ):

        def before_each(done: int, total: int) -> None:
            registry().sharing.take_check_turn(ticket, timeout)
            registry().journal.update_stage(ticket, current.name, done=done, total=total)

        report = run_stress(
            partial(service.chat, timeout=timeout), policy.stress_requests, before_each
        )
        current.save("stress", report)
        enforce(report, policy.max_latency_seconds)


def _request_timeout() -> float:
    """Long enough that a slow model is reported as slow, with figures, and not as broken."""
    return max(MINUTE, 3 * DeployPolicy.current().max_latency_seconds)
