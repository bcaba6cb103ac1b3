"""Gives up a submission's artifacts, and deletes those that nobody else uses."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.blocks.current import current_storage
from audition.registry import Build, Ticket
from audition.storage.folder import remove_folder
from audition.tasks.stage import MINUTE, registry, retrying, stage


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=30 * MINUTE)
def release_artifacts(ticket: Ticket) -> None:
    with stage(ticket, "release_artifacts") as current:
        builds = registry().artifacts.release(ticket.submission_id)
        delete_builds(builds)
        deleted = ", ".join(build.key for build in builds)
        current.log(f"Deleted {deleted}." if builds else "No artifact is left without a user.")


def delete_builds(builds: list[Build]) -> None:
    storage = current_storage()
    for build in builds:
        storage.store().delete(build.prefix)
        remove_folder(storage.scratch() / build.build_id)
        registry().artifacts.forget(build)
