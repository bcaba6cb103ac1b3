"""What runs or is stored for nobody.

Something that the registry knows, and is done with, goes at once. Something that it does not know
goes only if it has this installation's label, and after the grace period.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from audition.base.naming import Purpose
from audition.reconciling.policy import Reconciling
from audition.reconciling.world import World
from audition.records import Status
from audition.records.upkeep import Repair
from audition.registry.ledger import Entry

# For a run that has ended to finish its hooks.
_EXIT_GRACE = timedelta(minutes=10)


def leftovers(world: World, policy: Reconciling) -> Iterator[Repair]:
    cutoff = world.now - timedelta(minutes=policy.grace_minutes)
    yield from _services(world, cutoff)
    yield from _jobs(world)
    yield from _files(world, cutoff)


def _services(world: World, cutoff: datetime) -> Iterator[Repair]:
    ledger, reasons = world.ledger, dict[tuple[str, int, Purpose], str]()
    for service in world.services:
        entry = ledger.entries.get(service.submission_id)
        key = (service.submission_id, service.epoch, service.purpose)
        if service.installation not in (None, ledger.label):
            continue
        if entry is None or service.epoch > entry.epoch:
            if service.installation and service.created <= cutoff:
                reasons[key] = "the registry does not know it"
        elif not (service.stopped and entry.status == Status.INACTIVE):
            reasons[key] = _why_unwanted(world, entry, service.epoch, service.purpose)
    for key in ledger.claims:
        reasons.setdefault(key, _why_unwanted(world, ledger.entries[key[0]], *key[1:]))
    for (name, epoch, purpose), reason in reasons.items():
        if reason:
            about = {"epoch": epoch, "purpose": purpose, "reason": f"a {purpose} service: {reason}"}
            yield Repair.model_validate({"action": "remove_service", "target": name, **about})


def _why_unwanted(world: World, entry: Entry, epoch: int, purpose: Purpose) -> str:
    if entry.status in (Status.PENDING, Status.TEARING_DOWN):
        return ""  # Its run sees to that.
    if entry.status != Status.DEPLOYED:
        return f"the submission is {entry.status}"
    if epoch < entry.epoch:
        return "a later deploy has replaced it"
    run = world.runs.get(world.ledger.follow_ups.get((entry.id, "profile"), ""))
    return "" if purpose == "chat" or (run and run.alive) else "no profile is under way"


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
    unknown = "the registry does not know it"
    for prefix, written in world.stored.items():
        if is_orphan(prefix.partition("/")[2], written):
            yield Repair(action="remove_artifact", target=prefix, reason=unknown)
    for build_id, written in world.scratch.items():
        if is_orphan(build_id, written):
            yield Repair(action="remove_scratch", target=build_id, reason=unknown)
