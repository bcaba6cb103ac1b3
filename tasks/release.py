"""Gives artifacts up: those that nobody uses any more, and those that are damaged."""

import logging

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import Failure
from audition.blocks.current import current_storage
from audition.blocks.stores import store_of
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
    """After a service has refused an artifact, so that it is built again."""
    log(ticket, None, f"{failure.message} Converting the model again.", logging.WARNING)
    discard_if_damaged(ticket, failure)
    remove_services(ticket)


def discard_if_damaged(ticket: Ticket, failure: Failure) -> None:
    if failure.code == "artifact_corrupt":
        artifacts = registry().artifacts
        for build in artifacts.builds(ticket.submission_id):
            if build.prefix in failure.message:
                artifacts.discard(build)


def delete_builds(builds: list[Build]) -> None:
    storage = current_storage()
    for build in builds:
        store_of(build, registry().facts.label()).delete(build.prefix)
        remove_folder(storage.scratch() / build.build_id)
        registry().artifacts.forget(build)
