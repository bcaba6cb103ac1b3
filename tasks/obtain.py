"""A deploy's side of conversion: find each artifact ready, wait for it, or have it built."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from prefect import get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import FlowRun
from prefect.deployments import run_deployment
from prefect.futures import as_completed

from audition.blocks import DeployPolicy, FolderStorage
from audition.checkpoint.recipe import Role
from audition.errors import PermanentError, SupersededError, TransientError
from audition.policy import MAX_CONVERT_SECONDS
from audition.registry import Build, Ticket
from audition.storage.manifest import is_complete
from audition.tasks.job import stage_name
from audition.tasks.stage import MINUTE, Stage, registry, retrying, stage

_DEPLOYMENTS = {"model": "convert/convert", "reward": "convert/convert-reward"}
_POLL_SECONDS = 0.25
_POLLS_PER_RUN_CHECK = 8


def obtain_artifacts(ticket: Ticket, roles: Sequence[Role]) -> None:
    """All at once. The first failure ends the wait for the others."""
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
    timeout_seconds=MAX_CONVERT_SECONDS + MINUTE,
    task_run_name="convert-{role}",
)
def obtain_artifact(ticket: Ticket, role: Role, stop: threading.Event) -> None:
    artifacts, storage = registry().artifacts, FolderStorage.current()
    with stage(ticket, stage_name("convert", role)) as current:
        pause = _pauser(ticket, stop, DeployPolicy.current().convert_deadline_seconds)
        while (claim := artifacts.claim(ticket, role)).outcome != "yours":
            if claim.outcome == "busy":
                pause()
            elif is_complete(storage.store(), claim.build.prefix):
                current.cached = True
                current.log(f"Using the stored artifact {claim.build.key}.")
                return
            else:
                current.log(f"The stored artifact {claim.build.key} is incomplete; rebuilding it.")
                artifacts.discard(claim.build)
        if claim.abandoned:
            storage.store().delete(claim.abandoned.prefix)
            with suppress(FileNotFoundError):  # Keep what the earlier build had downloaded.
                scratch = storage.scratch()
                (scratch / claim.abandoned.build_id).rename(scratch / claim.build.build_id)
        _have_built(current, role, claim.build, pause)


def conversion_tag(ticket: Ticket) -> str:
    return f"for:{ticket.submission_id}#{ticket.epoch}"


def _have_built(current: Stage, role: Role, build: Build, pause: Callable[[], None]) -> None:
    artifacts, submission_id = registry().artifacts, current.ticket.submission_id
    started = run_deployment(
        _DEPLOYMENTS[role],
        parameters={"submission_id": submission_id, "role": role, "build_id": build.build_id},
        flow_run_name=f"{submission_id}-{role}",
        idempotency_key=build.build_id,
        tags=[conversion_tag(current.ticket)],
        timeout=0,
    )
    run = cast("FlowRun", started)
    current.log(f"Flow run {run.id} is building the artifact {build.key}.")
    with get_client(sync_client=True) as client:
        polls = 0
        while artifacts.state(build) != "ready":
            if failure := artifacts.failure(submission_id, role):
                raise failure.exception()
            if run.state and run.state.is_final():
                error = _died(run)
                artifacts.give_up(build, error.failure)
                raise error
            pause()
            if (polls := polls + 1) % _POLLS_PER_RUN_CHECK == 0:
                # For the run too, which cannot renew the lease while it waits for a slot.
                with suppress(SupersededError):
                    artifacts.renew(build)
                run = client.read_flow_run(run.id)


def _pauser(ticket: Ticket, stop: threading.Event, limit: float) -> Callable[[], None]:
    """A short sleep that raises once there is no point in waiting any longer."""
    deadline = time.monotonic() + limit

    def pause() -> None:
        if stop.wait(_POLL_SECONDS):
            raise SupersededError.of("The deploy")
        registry().submissions.check(ticket)
        if time.monotonic() > deadline:
            raise PermanentError(
                "deadline_exceeded",
                f"The conversion was not finished within {limit:g} s.",
                "Redeploy, or raise convert_deadline_seconds in the policy block.",
            )

    return pause


def _died(run: FlowRun) -> PermanentError | TransientError:
    assert run.state
    message = f"The convert run {run.id} ended as {run.state.name}: {run.state.message}"
    if run.state.is_cancelled():
        return PermanentError("cancelled", message, "Redeploy to start again.")
    return TransientError("run_crashed", message, "Check the free memory and disk, then redeploy.")
