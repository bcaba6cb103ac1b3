"""Decides which artifacts a failed deploy gives up."""

from audition.base.errors import Failure
from audition.registry import Build, Registry, Ticket


def discard_if_damaged(registry: Registry, ticket: Ticket, failure: Failure) -> None:
    """Discard the build that a service has found damaged, so that it is made again."""
    if failure.code == "artifact_corrupt" and failure.subject:
        for build in registry.artifacts.builds(ticket.submission_id):
            if failure.subject.endswith(f"/{build.prefix}"):
                registry.artifacts.discard(build)


def release_if_unconvertible(registry: Registry, ticket: Ticket, failure: Failure) -> list[Build]:
    """Release the artifacts if a conversion has failed for good. Returns the builds to delete.

    Such weights will never convert, so nothing is worth keeping for a redeploy.
    """
    artifacts, name = registry.artifacts, ticket.submission_id
    of_conversions = [artifacts.failure(name, role) for role in artifacts.roles(name)]
    if failure.kind in ("permanent", "refused") and failure in of_conversions:
        return artifacts.release(name, only_with=ticket)
    return []
