"""Pins the submission's repos, checks them from their metadata, and references their artifacts."""

import hashlib
import secrets
from datetime import timedelta
from functools import cache, partial
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from audition.base.errors import RefusedError
from audition.blocks import DeployPolicy, current_services, current_storage
from audition.checkpoint.checking import preflight as checks
from audition.checkpoint.checking.house import House
from audition.checkpoint.checking.inspection import Inspection, inspect
from audition.checkpoint.reading.rate_limits import LONGEST_WAIT_SECONDS
from audition.checkpoint.reading.snapshot import Snapshot
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Role
from audition.records import Placement
from audition.registry import Ticket
from audition.submission.location import is_house
from audition.tasks.hub_wait import HUB_WAIT, deploy_access
from audition.tasks.stage import MINUTE, registry, retrying, stage

_PACKAGE = Path(str(resources.files("audition")))


@task(**retrying(5), cache_policy=NO_CACHE, timeout_seconds=60 * MINUTE + LONGEST_WAIT_SECONDS)
def preflight(ticket: Ticket) -> list[Role]:
    """Check the submission. It is never cached, since it proves that the submitter has access."""
    submissions, artifacts = registry().submissions, registry().artifacts
    with stage(ticket, "preflight") as current:
        if roles := artifacts.roles(ticket.submission_id):
            current.cached = True
            current.log("Keeping the commits and the artifacts of the earlier deploy.")
            return roles
        submission = submissions.submitted(ticket.submission_id)
        access = partial(deploy_access, ticket, HUB_WAIT, partial(submissions.check, ticket))
        snapshots: dict[Role, Snapshot] = {}

        def inspector(
            snapshot: Snapshot, role: Role, profile: str, reader: HubAccess
        ) -> Inspection:
            snapshots[role] = snapshot
            return cached_inspection(snapshot, role, profile, reader)

        found = checks.preflight(
            submission,
            access(),
            DeployPolicy.current(),
            House(registry().house_rewards.get, access(for_house=True)),
            commits=submissions.commits(ticket.submission_id),
            inspector=inspector,
        )
        for note in found.notes:
            current.log(note)
        if found.problems:
            raise RefusedError.of(found.problems)
        assert found.footprint
        place_or_refuse(found)
        if is_house(found.submission.reward_repo):  # Anyone may use it, so it keeps nobody apart.
            del snapshots["reward"]
        artifacts.reference(
            ticket,
            found.recipes,
            fitted=found.submission.model_dump(mode="json"),
            commits=found.commits,
            notes=found.notes,
            quantized_share=found.quantized_share,
            footprint=found.footprint.model_dump(),
            alias=f"private-{secrets.token_hex(4)}" if snapshots["model"].private else None,
            is_public=all(each.is_public for each in snapshots.values()),
        )
        for pinned in found.commits.values():
            for repo, commit in pinned.items():
                current.log(f"Pinned {repo} to {commit}.")
        return list(found.recipes)


def place_or_refuse(found: checks.Preflight) -> Placement | None:
    """Choose its GPUs. Refuses what fits none, or what the disk has no room to convert."""
    assert found.footprint
    services, artifacts = current_services(), registry().artifacts
    placement = services.place(found.footprint, found.submission)
    if services.jobs().shares_scratch:
        to_build = [each for each in found.recipes.values() if not artifacts.is_ready(each.key)]
        checks.refuse_without_room(to_build, current_storage().scratch())
    return placement


def _by_commit(context: Any, parameters: dict[str, Any]) -> str:
    """Key the cache by the pinned files and by the code that judges them, but not by the token."""
    inputs = (parameters["snapshot"].model_dump_json(), parameters["role"], parameters["profile"])
    version = source_digest(), metadata.version("transformers")
    return "inspect-" + hashlib.sha256(repr((inputs, version)).encode()).hexdigest()


@task(
    retries=0,  # The preflight around it retries.
    cache_key_fn=_by_commit,
    cache_expiration=timedelta(days=30),
    persist_result=True,
    result_serializer="json",
    timeout_seconds=30 * MINUTE + LONGEST_WAIT_SECONDS,
)
def inspect_checkpoint(snapshot: Snapshot, role: Role, profile: str, access: HubAccess) -> str:
    return inspect(snapshot, role, profile, access).model_dump_json()


def cached_inspection(
    snapshot: Snapshot, role: Role, profile: str, access: HubAccess
) -> Inspection:
    state = inspect_checkpoint(snapshot, role, profile, access, return_state=True)
    inspection = Inspection.model_validate_json(state.result())
    if inspection.problems and state.name == "Cached":
        # The operator may have installed what was missing since.
        afresh = inspect_checkpoint.with_options(refresh_cache=True)
        return Inspection.model_validate_json(afresh(snapshot, role, profile, access))
    return inspection


@cache
def source_digest(package: Path = _PACKAGE) -> str:
    """Hash all of a package's source, so that no release reads a verdict that another stored."""
    sources = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
