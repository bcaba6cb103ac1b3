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
from audition.tasks.service import remove_services
from audition.tasks.stage import MINUTE, log, registry, retrying, stage


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def release_artifacts(ticket: Ticket) -> None:
    with stage(ticket, "release_artifacts") as current:
        builds = registry().artifacts.release(ticket.submission_id)
        delete_builds(builds)
        deleted = ", ".join(build.key for build in builds)
        current.log(f"Deleted {deleted}." if builds else "No artifact is left without a user.")


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=10 * MINUTE)
def discard_damaged(ticket: Ticket, failure: Failure) -> None:
    """Discard the artifact that a service has refused, so that it is built again."""
    log(ticket, None, f"{failure.message} Converting the model again.", logging.WARNING)
    discard_if_damaged(registry(), ticket, failure)
    remove_services(ticket)


def delete_builds(builds: list[Build]) -> None:
    for build in builds:
        store_of(build, registry().facts.label()).delete(build.prefix)
        remove_folder(current_storage().scratch() / build.build_id)
        registry().artifacts.forget(build)
