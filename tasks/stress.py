"""Checks that a new service answers a run of requests, and fast enough."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks import DeployPolicy
from audition.registry import Ticket
from audition.runtime.caller import ServiceCaller
from audition.scoring.stress import enforce, run_stress
from audition.submission.policy import MAX_STRESS_SECONDS
from audition.tasks.stage import MINUTE, registry, retrying, stage


# A verdict is permanent. The retries are for the registry and Prefect.
@task(**retrying(2), cache_policy=NO_CACHE, timeout_seconds=MAX_STRESS_SECONDS)
def stress_check(ticket: Ticket, endpoint: str) -> None:
    submissions, policy = registry().submissions, DeployPolicy.current()
    # Long enough that a slow model is reported as slow, with figures, and not as broken.
    timeout = max(MINUTE, 3 * policy.max_latency_seconds)
    with (
        stage(ticket, "stress_check") as current,
        ServiceCaller(endpoint, ticket.submission_id) as service,
    ):

        def before_each(done: int, total: int) -> None:
            submissions.check(ticket)
            registry().journal.update_stage(ticket, current.name, done=done, total=total)

        report = run_stress(
            partial(service.chat, timeout=timeout), policy.stress_requests, before_each
        )
        current.save("stress", report)
        enforce(report, policy.max_latency_seconds)
