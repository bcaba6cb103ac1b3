"""Finds the services, jobs and files that belong to nobody.

Something that the registry knows, and is done with, goes at once. Something that it does not know
goes only if it has this installation's label and, if it is a file, after the grace period.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import assert_never

from audition.reconciling.policy import Reconciling
from audition.reconciling.world import World
from audition.records import Status
from audition.records.upkeep import Repair
from audition.registry.services import Reference

# For a run that has ended to finish its hooks.
_EXIT_GRACE = timedelta(minutes=10)
_UNKNOWN = "the registry does not know it"


def leftovers(world: World, policy: Reconciling) -> Iterator[Repair]:
    cutoff = world.now - timedelta(minutes=policy.grace_minutes)
    yield from _references(world)
    yield from _services(world)
    yield from _jobs(world)
    yield from _files(world, cutoff)
    yield from _old_downloads(world, policy.scratch_days)


def _references(world: World) -> Iterator[Repair]:
    for service in world.ledger.services:
        for reference in service.references:
            if reason := _why_unwanted(world, reference):
                yield Repair(
                    action="remove_service",
                    target=reference.submission_id,
                    epoch=reference.epoch,
                    purpose=reference.purpose,
                    service=service.name,
                    reason=f"its use of {service.name}: {reason}",
                )


def _why_unwanted(world: World, reference: Reference) -> str | None:
    entry = world.ledger.entries[reference.submission_id]
    match entry.status:
        case Status.PENDING | Status.TEARING_DOWN:
            return None  # Its run sees to that.
        case Status.INACTIVE | Status.FAILED | Status.TORNDOWN:
            return f"the submission is {entry.status}"
        case Status.DEPLOYED:
            if reference.epoch < entry.epoch:
                return "a later deploy has replaced it"
            run = world.runs.get(world.ledger.follow_ups.get((entry.id, "profile"), ""))
            is_needed = reference.purpose == "chat" or (run and run.alive)
            return None if is_needed else "no profile is under way"
        case _:
            assert_never(entry.status)


def _services(world: World) -> Iterator[Repair]:
    """A service holds nothing that could be lost, and costs GPUs, so it gets no grace period."""
    known = {each.name: each for each in world.ledger.services}
    reasons = {each.id: "it was being parked" for each in known.values() if each.is_being_parked}
    for found in (each for each in world.services if each.installation == world.ledger.label):
        service = known.get(found.id.name)
        is_awaited = service and service.is_active and not service.is_created
        is_known = service and service.state != "stopped" and service.epoch == found.id.epoch
        if not (is_known or is_awaited):
            reasons[found.id] = "nobody uses it"
    for id_, reason in reasons.items():
        own = {"epoch": id_.epoch, "purpose": id_.purpose, "service": id_.name}
        yield Repair(action="remove_service", target=id_.name, reason=reason, **own)
    for name in world.outdated_lists:
        reason = "its stored list of variants is out of date"
        if name not in known or known[name].state != "stopping":
            yield Repair(action="update_service", target=name, service=name, reason=reason)


def _jobs(world: World) -> Iterator[Repair]:
    for run_id in world.jobs:
        run = world.runs.get(run_id)
        is_over = run and run.deployment and not (run.alive or run.death)
        if run and is_over and world.now - run.since > _EXIT_GRACE:
            yield Repair(action="remove_job", target=run_id, reason=f"its run is {run.state}")
    finetunes = [run for run in world.runs.values() if run.deployment == "finetune"]
    for name in world.trainings:
        own = [run for run in finetunes if name in (run.name, run.parameters.get("resume"))]
        if own and not any(run.alive for run in own):
            reason = "its flow run has ended. Its checkpoints are kept"
            yield Repair(action="remove_training", target=name, reason=reason)


def _files(world: World, cutoff: datetime) -> Iterator[Repair]:
    builds, label = world.ledger.builds, world.ledger.label

    def is_orphan(build_id: str, written: datetime) -> bool:
        return build_id not in builds and build_id.startswith(f"{label}-") and written <= cutoff

    for build in builds.values():
        if build.state == "deleting" and not build.used:
            yield Repair(action="remove_artifact", target=build.prefix, reason="nobody uses it")
        elif build.prefix in world.stored and not build.needs_its_files:
            reason = "its build was never finished"
            yield Repair(action="remove_artifact", target=build.prefix, reason=reason)
        elif build.build_id in world.scratch and build.state == "ready":
            yield Repair(action="remove_scratch", target=build.build_id, reason="it is converted")
    for prefix, written in world.stored.items():
        if is_orphan(prefix.partition("/")[2], written):
            yield Repair(action="remove_artifact", target=prefix, reason=_UNKNOWN)
    for build_id, written in world.scratch.items():
        if is_orphan(build_id, written):
            yield Repair(action="remove_scratch", target=build_id, reason=_UNKNOWN)


def _old_downloads(world: World, days: float) -> Iterator[Repair]:
    """Find the downloads that a failed conversion has kept for a redeploy that never came."""
    for build_id, written in world.scratch.items():
        build = world.ledger.builds.get(build_id)
        is_kept = build and build.used and not build.needs_its_files
        if is_kept and world.now - written > timedelta(days=days):
            reason = f"its conversion was not tried again for {days:g} days"
            yield Repair(action="remove_scratch", target=build_id, reason=reason)
