"""Gives artifacts up: those that nobody uses any more, and those that are damaged."""

import logging

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import Failure
from audition.blocks import current_storage
from audition.blocks.stores import store_of
from audition.reconciling.artifacts import discard_if_damaged
from audition.registry import Build, Ticket
from audition.storage.folder import remove_folder
from audition.tasks.service import lifecycle
from audition.tasks.stage import MINUTE, log, registry, retrying, stage


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def release_artifacts(ticket: Ticket) -> str:
    """Delete the artifacts that nobody else uses. Returns the outcome, for the status history."""
    with stage(ticket, "release_artifacts") as current:
        builds = registry().artifacts.release(ticket.submission_id)
        deleted = ", ".join(build.key for build in builds)
        if kept := delete_builds(builds):
            current.warn(
                f"Removed {deleted}, but the space was not freed. {kept} "
                "`audition doctor` gives the fix."
            )
            return "its service and artifacts are released, but the store has not freed their space"
        current.log(f"Deleted {deleted}." if builds else "No artifact is left without a user.")
        return "its service and artifacts are released"


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def discard_damaged(ticket: Ticket, failure: Failure) -> None:
    """Discard the artifact that a service has refused, so that it is built again."""
    log(ticket, None, f"{failure.message} Converting the model again.", logging.WARNING)
    discard_if_damaged(registry(), ticket, failure)
    lifecycle().release(ticket)


def delete_builds(builds: list[Build]) -> str | None:
    """Delete the builds' files. Returns why their space is not free, if it is not."""
    kept = None
    for build in builds:
        kept = store_of(build, registry().facts.label()).delete(build.prefix) or kept
        remove_folder(current_storage().scratch() / build.build_id)
        registry().artifacts.forget(build)
    return kept
