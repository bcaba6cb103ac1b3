"""Carries out `reconcile`'s plan. Each repair first checks that its cause still holds."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_never

from audition.base.naming import ServiceId
from audition.reconciling.endings import settle
from audition.reconciling.world import UNFINISHED, ObservedRun, World
from audition.records import Status
from audition.records.upkeep import Repair
from audition.registry import Build, Registry, Ticket
from audition.registry.ledger import ACTOR
from audition.registry.services import KnownService
from audition.runtime import Jobs
from audition.runtime.lifecycle import Lifecycle, variants_prefix
from audition.storage import Store
from audition.storage.folder import remove_folder


@dataclass(frozen=True, kw_only=True)
class Repairer:
    """Makes repairs to the world as it was seen. What needs Prefect is passed in as a function."""

    world: World
    registry: Registry
    lifecycle: Lifecycle
    jobs: Jobs
    store: Store
    scratch: Path
    read_run: Callable[[str], ObservedRun]
    start_run: Callable[[str, str, Mapping[str, Any]], str]
    end_run: Callable[[str, str, str], None]
    stop_conversions: Callable[[Ticket], None]
    clear_finetune: Callable[[str, Mapping[str, Any]], None]
    delete_builds: Callable[[list[Build]], str | None]
    expire: Callable[[str], bool]
    log: Callable[[Ticket, str, str, int], None]

    def carry_out(self, repair: Repair) -> bool:
        """Make the repair. Returns False if things have changed since they were seen."""
        match repair.action:
            case "end_run":
                return self._end_run(repair)
            case "resume" | "restart" | "fail":
                return self._settle(repair)
            case "finish_teardown":
                return self._finish_teardown(repair.target)
            case "end_follow_up":
                return self._end_follow_up(repair)
            case "remove_service":
                is_whole = repair.target == repair.service
                return self._remove_service(repair) if is_whole else self._release(repair)
            case "update_service":
                return self._update_service(repair.target)
            case "remove_job":
                self.jobs.delete(repair.target)
                return True
            case "remove_training":
                return self._remove_training(repair.target)
            case "remove_artifact":
                return self._remove_artifact(repair.target)
            case "remove_scratch":
                return self._remove_scratch(repair.target)
            case "expire":
                return self.expire(repair.target)
            case _:
                assert_never(repair.action)

    def _end_run(self, repair: Repair) -> bool:
        seen = self.world.runs[repair.target]
        if self.read_run(seen.id).since != seen.since:
            return False
        state = "CANCELLED" if seen.state == "CANCELLING" else "CRASHED"
        self.end_run(seen.id, state, repair.reason)
        self.jobs.delete(seen.id)
        return True

    def _settle(self, repair: Repair) -> bool:
        assert repair.error
        seen, again = self.world.ledger.entries[repair.target], repair.action != "fail"
        if not self._is_unchanged(seen.id) or self._has_come_back(seen.flow_run_id):
            return False
        service = self.world.ledger.service_of().get(seen.id)
        if service and self._has_been_parked_or_woken(service):
            return False
        old = Ticket(seen.id, seen.epoch)
        if lines := self.lifecycle.recent_log(old):
            self.log(old, ACTOR, f"The service's last lines:\n{lines}", logging.INFO)
        self.log(old, ACTOR, repair.reason, logging.WARNING if again else logging.ERROR)
        if seen.status == Status.PENDING:
            self.stop_conversions(old)
        if not again:  # Otherwise the next deploy replaces the service, and inherits its GPUs.
            self.lifecycle.release(old)
        if not settle(self.registry, seen, repair.error, again=again):
            return False
        if again:
            if service:
                self.registry.services.renew(service.id)
            run = self.world.runs.get(seen.flow_run_id or "")
            if run and run.deployment == "deploy" and seen.status == Status.PENDING:
                follow_ups = run.parameters.get("follow_ups", True)
                run_id = self._start("deploy", seen.id, follow_ups=follow_ups)
            else:
                run_id = self._start("redeploy", seen.id)
            self.registry.submissions.assign(seen.id, run_id)
        return True

    def _finish_teardown(self, submission_id: str) -> bool:
        if not self._is_unchanged(submission_id):
            return False
        self._start("teardown", submission_id, actor=ACTOR)
        return True

    def _end_follow_up(self, repair: Repair) -> bool:
        if self._has_come_back(repair.target):
            return False
        self.registry.follow_ups.end(repair.target, repair.error)
        return True

    def _release(self, repair: Repair) -> bool:
        """Take one submission off a service, which stops if that was its last."""
        assert repair.epoch is not None
        assert repair.purpose
        seen = self.world.ledger.entries[repair.target]
        if not self._is_unchanged(repair.target):
            return False
        if seen.status == Status.DEPLOYED and repair.epoch == seen.epoch:
            profile = self.registry.records.get(seen.id).follow_ups.get("profile")
            if profile and not profile.has_ended:
                return False
        self.lifecycle.release(Ticket(seen.id, repair.epoch), [repair.purpose])
        return True

    def _remove_service(self, repair: Repair) -> bool:
        assert repair.epoch is not None
        assert repair.purpose
        service = self.registry.services.get(repair.target)
        if service and service.epoch == repair.epoch and service.state != "stopped":
            return self.lifecycle.settle(service.name)
        return self.lifecycle.runtime.delete(ServiceId(repair.target, repair.epoch, repair.purpose))

    def _update_service(self, name: str) -> bool:
        if service := self.registry.services.get(name):
            self.lifecycle.publish(service)
            return True
        return not self.store.delete(variants_prefix(self.world.ledger.label, name))

    def _remove_training(self, name: str) -> bool:
        own = [run for run in self.world.runs.values() if run.name == name]
        if any(self._has_come_back(run.id) for run in own):
            return False
        last = max(own, key=lambda run: run.since)
        self.clear_finetune(last.id, last.parameters)
        return True

    def _remove_artifact(self, prefix: str) -> bool:
        build = self.registry.upkeep.build(prefix.partition("/")[2])
        if build and build.needs_its_files:
            return False
        # Versions that the bucket keeps are no repair. A later run tries them again.
        if build and build.state == "deleting":
            return not self.delete_builds([build])
        return not self.store.delete(prefix)

    def _remove_scratch(self, build_id: str) -> bool:
        build = self.registry.upkeep.build(build_id)
        if build and build.leased:
            return False
        remove_folder(self.scratch / build_id)
        return True

    def _start(self, flow: str, submission_id: str, **parameters: Any) -> str:
        parameters["submission_id"] = submission_id
        return self.start_run(f"{flow}/{flow}", submission_id, parameters)

    def _has_been_parked_or_woken(self, seen: KnownService) -> bool:
        """Whether a service that looked dead was only being parked, or has since come back."""
        service = self.registry.services.get(seen.name)
        if not (service and service.is_active):
            return True
        return service.epoch != seen.epoch and service.state == "running"

    def _is_unchanged(self, submission_id: str) -> bool:
        seen = self.world.ledger.entries.get(submission_id)
        return self.registry.upkeep.is_unchanged(submission_id, seen)

    def _has_come_back(self, run_id: str | None) -> bool:
        """Whether a run that was seen dead runs again, as one does whose pod was deleted."""
        seen = self.world.runs.get(run_id or "")
        return bool(seen and seen.death and self.read_run(seen.id).state in UNFINISHED)
