"""Readies a node for a deploy's service while its model is converted."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import AuditionError, SupersededError
from audition.blocks import DeployPolicy, current_services, current_storage
from audition.blocks.stores import store_of
from audition.checkpoint.recipe import Recipe, Role
from audition.registry import Build, Ticket
from audition.runtime.protocol import HeadStart
from audition.storage.prefetching import ComingArtifact
from audition.submission.policy import MAX_CONVERT_SECONDS, MAX_READY_SECONDS
from audition.tasks.stage import MINUTE, explained, log, registry

_POLL_SECONDS = 0.5
_REMOVAL_SECONDS = 30


@contextmanager
def head_start(ticket: Ticket, roles: Sequence[Role]) -> Iterator[None]:
    """Keep a head start going beside the stages within, where the runtime has a use for one."""
    if not current_services().gives_head_start:
        yield
        return
    stop = threading.Event()
    future = ready_a_node.submit(ticket, roles, stop)
    try:
        yield
    finally:
        stop.set()
        future.wait(_REMOVAL_SECONDS)


@task(
    retries=0,  # A late head start is worth little, and the deploy needs none.
    cache_policy=NO_CACHE,
    timeout_seconds=MAX_CONVERT_SECONDS + MAX_READY_SECONDS + 10 * MINUTE,
)
def ready_a_node(ticket: Ticket, roles: Sequence[Role], stop: threading.Event) -> None:
    try:
        if plan := _plan(ticket, roles, stop):
            with current_services().runtime().head_start(plan):
                log(ticket, None, "Readying a node for the service meanwhile, without its GPUs.")
                stop.wait(plan.seconds)
    except SupersededError:
        pass
    except Exception as error:
        with suppress(AuditionError):  # The registry may be what has failed.
            message = f"The deploy goes on without its head start. {explained(error).message}"
            log(ticket, None, message, logging.WARNING)


def _plan(ticket: Ticket, roles: Sequence[Role], stop: threading.Event) -> HeadStart | None:
    """Wait until each artifact has its place in the store. Returns None if none is converted."""
    artifacts, name = registry().artifacts, ticket.submission_id
    recipes = {role: artifacts.recipe(name, role) for role in roles}
    keys = {role: recipe.key for role, recipe in recipes.items()}
    while True:
        if all(map(artifacts.is_ready, keys.values())):
            return None
        builds = {
            each.key: each
            for each in artifacts.builds(name)
            if artifacts.is_leased(each) or artifacts.is_ready(each.key)
        }
        if builds.keys() >= set(keys.values()):
            break
        if stop.wait(_POLL_SECONDS):
            return None
    coming = {role: _coming(recipes[role], builds[key]) for role, key in keys.items()}
    submission, policy = registry().records.get(name).submission, DeployPolicy.current()
    placement = current_services().place(registry().submissions.footprint(name), submission)
    assert placement, "a runtime that gives head starts places its services"
    return HeadStart(
        run_id=str(runtime.flow_run.id),
        placement=placement,
        model=coming["model"],
        reward=coming.get("reward"),
        seconds=policy.convert_deadline_seconds + policy.ready_deadline_seconds,
    )


def _coming(recipe: Recipe, build: Build) -> ComingArtifact:
    return ComingArtifact(
        uri=store_of(build, registry().facts.label()).uri(build.prefix),
        store=current_storage().address(),
        size=recipe.stored_bytes,
        shards=[shard.name for shard in recipe.shards],
    )
