"""Gets a deploy its artifacts: finds each ready, waits for it, or has it built."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import as_completed

from audition.base.errors import PermanentError, SupersededError
from audition.blocks import DeployPolicy, current_storage
from audition.blocks.stores import refuse_if_out_of_reach, store_of
from audition.checkpoint.reading.rate_limits import LONGEST_WAIT_SECONDS
from audition.checkpoint.recipe import Role
from audition.registry import Build, Ticket
from audition.runtime.watch import Watch
from audition.storage.manifest import is_complete
from audition.submission.policy import MAX_CONVERT_SECONDS
from audition.tasks.conversion_run import run_conversion
from audition.tasks.hub_wait import has_waited_for_hub
from audition.tasks.job import stage_name
from audition.tasks.stage import MINUTE, registry, retrying, stage

# A pause is this share of the wait so far, within these bounds.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.05, 0.25


def obtain_artifacts(ticket: Ticket, roles: Sequence[Role]) -> None:
    """Obtain the artifacts side by side. The first failure ends the wait for the others."""
    stop = threading.Event()
    try:
        for future in as_completed([obtain_artifact.submit(ticket, role, stop) for role in roles]):
            future.result()
    finally:
        stop.set()


# The registry is this stage's cache. Prefect's would not know that an artifact had been deleted.
@task(
    **retrying(2),
    cache_policy=NO_CACHE,
    timeout_seconds=MAX_CONVERT_SECONDS + LONGEST_WAIT_SECONDS + MINUTE,
    task_run_name="convert-{role}",
)
def obtain_artifact(ticket: Ticket, role: Role, stop: threading.Event) -> None:
    artifacts = registry().artifacts
    with stage(ticket, stage_name("convert", role)) as current:
        watch = Watch(current.warn)
        pause = _pauser(ticket, stop, watch, DeployPolicy.current().convert_deadline_seconds)
        while (claim := artifacts.claim(ticket, role)).outcome != "yours":
            if claim.outcome == "busy":
                pause()
            elif check_stored(claim.build):
                current.cached = True
                current.log(f"Using the stored artifact {claim.build.key}.")
                return
            else:
                current.log(f"The stored artifact {claim.build.key} is incomplete; rebuilding it.")
                artifacts.discard(claim.build)
        if claim.abandoned:
            take_over(claim.abandoned, claim.build)
        run_conversion(current, watch, role, claim.build, pause)


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=5 * MINUTE)
def check_stored(build: Build) -> bool:
    """Say whether the artifact is whole. Raise if it is, but no service could reach it."""
    store = store_of(build, registry().facts.label())
    whole = is_complete(store, build.prefix)
    if whole:
        refuse_if_out_of_reach(build, store)
    return whole


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def take_over(abandoned: Build, build: Build) -> None:
    """Delete what an earlier build had stored, and keep what it had downloaded."""
    storage = current_storage()
    store_of(abandoned, registry().facts.label()).delete(abandoned.prefix)
    with suppress(FileNotFoundError):
        (storage.scratch() / abandoned.build_id).rename(storage.scratch() / build.build_id)


def _pauser(
    ticket: Ticket, stop: threading.Event, watch: Watch, limit: float
) -> Callable[[], None]:
    """Return a short sleep that raises once there is no point in waiting any longer."""
    began = time.monotonic()
    deadline = began + limit
    is_extended = False

    def pause() -> None:
        nonlocal deadline, is_extended
        share = _PAUSE_SHARE * (time.monotonic() - began)
        if stop.wait(min(max(share, _SHORTEST_PAUSE), _LONGEST_PAUSE)):
            raise SupersededError.of("The deploy")
        registry().submissions.check(ticket)
        if time.monotonic() > deadline and not is_extended and has_waited_for_hub(ticket):
            deadline, is_extended = deadline + LONGEST_WAIT_SECONDS, True
        if time.monotonic() > deadline:
            raise watch.cause() or PermanentError(
                "deadline_exceeded",
                f"The conversion was not finished within {limit:g} s.",
                "Redeploy, or allow longer: "
                "`audition config set policy.convert_deadline_seconds=N`.",
            )

    return pause
