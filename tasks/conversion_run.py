"""A convert flow run as its deploy sees it: started, followed, and stopped if need be."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from prefect import get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterTags
from prefect.deployments import run_deployment
from prefect.states import Cancelled, Cancelling

from audition.base.errors import Failure, PermanentError, SupersededError, TransientError
from audition.blocks import DeployPolicy
from audition.blocks.current import current_services, current_storage
from audition.checkpoint.recipe import Role
from audition.registry import Build, Ticket
from audition.runtime import Jobs
from audition.tasks.stage import StageContext, log, registry
from audition.tasks.watch import Watch

_DEPLOYMENTS = {"model": "convert/convert", "reward": "convert/convert-reward"}
_POLLS_PER_RUN_CHECK = 8


def have_built(
    current: StageContext, watch: Watch, role: Role, build: Build, pause: Callable[[], None]
) -> None:
    artifacts, submission_id = registry().artifacts, current.ticket.submission_id
    jobs, polls = current_services().jobs(), 0
    run = _start(current.ticket, role, build, jobs)
    current.log(f"Flow run {run.id} is building the artifact {build.key}.")
    with get_client(sync_client=True) as client:
        while artifacts.state(build) != "ready":
            if failure := artifacts.failure(submission_id, role):
                raise failure.exception()
            pause()
            if (polls := polls + 1) % _POLLS_PER_RUN_CHECK:
                continue
            # For the run too, which cannot renew the lease while it waits for a slot or a node.
            with suppress(SupersededError):
                artifacts.renew(build)
            run = client.read_flow_run(run.id)
            # Asked after the run was read: one that ends by itself gives its lease up first.
            if not artifacts.is_leased(build):
                if artifacts.state(build) != "ready" and not artifacts.failure(submission_id, role):
                    raise _lost(build)
            elif failure := _fate(run, jobs, watch):
                _clear_away(current, run, jobs, build, failure)
                raise failure.exception()


def stop_conversions(ticket: Ticket) -> None:
    registry().artifacts.drop_leases(ticket)  # First, so that each run clears its files away.
    mine = FlowRunFilter(tags=FlowRunFilterTags(all_=[_tag(ticket)]))
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=mine)
    for run in runs:
        _stop(run, current_services().jobs())


def _start(ticket: Ticket, role: Role, build: Build, jobs: Jobs) -> FlowRun:
    submission_id = ticket.submission_id
    recipe = registry().artifacts.recipe(submission_id, role)
    started = run_deployment(
        _DEPLOYMENTS[role],
        parameters={"submission_id": submission_id, "role": role, "build_id": build.build_id},
        flow_run_name=f"{submission_id}-{role}",
        idempotency_key=build.build_id,
        job_variables=jobs.variables(recipe, DeployPolicy.current().convert_deadline_seconds),
        tags=[_tag(ticket)],
        timeout=0,
    )
    return cast("FlowRun", started)


def _fate(run: FlowRun, jobs: Jobs, watch: Watch) -> Failure | None:
    """Why the run will not finish, if it will not."""
    assert run.state
    if run.state.is_cancelled():
        return _ended(run).failure
    crashed = run.state.is_final()
    failure = watch.look(lambda: jobs.trouble(str(run.id), ended=crashed))
    return failure or (_ended(run).failure if crashed else None)


def _clear_away(
    current: StageContext, run: FlowRun, jobs: Jobs, build: Build, failure: Failure
) -> None:
    if lines := jobs.recent_log(str(run.id)):
        log(current.ticket, current.name, f"The conversion's last lines:\n{lines}", logging.WARNING)
    registry().artifacts.give_up(build, failure)
    _stop(run, jobs, dead_runs=True)
    if registry().artifacts.state(build) != "ready":
        current_storage().store().delete(build.prefix)


def _stop(run: FlowRun, jobs: Jobs, *, dead_runs: bool = False) -> None:
    if not run.state or run.state.is_final():
        return
    with get_client(sync_client=True) as client:
        if not dead_runs and run.state.type in (StateType.RUNNING, StateType.CANCELLING):
            client.set_flow_run_state(run.id, Cancelling())
            return
        # Nobody is there to finish a cancelling, and its Job would wait for a node for ever.
        client.set_flow_run_state(run.id, Cancelled(), force=True)
    jobs.delete(str(run.id))


def _lost(build: Build) -> TransientError:
    return TransientError(
        "run_crashed",
        f"The build {build.build_id} lost its lease to another submission's.",
        "Redeploy, which uses that one's artifact.",
    )


def _ended(run: FlowRun) -> PermanentError | TransientError:
    assert run.state
    message = f"The convert run {run.id} ended as {run.state.name}: {run.state.message}"
    if run.state.is_cancelled():
        return PermanentError("cancelled", message, "Redeploy to start again.")
    return TransientError("run_crashed", message, "Check the free memory and disk, then redeploy.")


def _tag(ticket: Ticket) -> str:
    return f"for:{ticket.submission_id}#{ticket.epoch}"
