"""Gathers what parking decides on, and finds the moves that have been decided and not yet made."""

import math
import time
from collections.abc import Iterable, Mapping
from datetime import datetime

from audition.arena.parking import Demand, Tenant, choose
from audition.arena.policy import Retirement
from audition.base.errors import PlatformError
from audition.records import Record, Status
from audition.registry import Registry
from audition.registry.services import KnownService
from audition.registry.slots import Moves, Occupancy, Room
from audition.runtime.parking_settings import ParkingSettings
from audition.scoring.settings import Evaluation

# Voters count as being about for this long after a battle was asked for.
VOTERS_SECONDS = 60


class Planner:
    """Holds what is slow to work out, so that `moves` can run inside a transaction."""

    def __init__(
        self,
        registry: Registry,
        settings: ParkingSettings,
        gpu_budget: int | None,
        policy: Retirement,
        evaluation: Evaluation,
    ) -> None:
        self._room, self._pinned = Room(settings.max_running, gpu_budget), set(policy.pinned)
        self._idle_seconds = settings.idle_minutes and 60 * settings.idle_minutes
        seen = float(registry.facts.get("voters_seen") or 0)
        self._has_voters = time.time() - seen < VOTERS_SECONDS
        self._weights = _weights(registry, policy, evaluation) if self._has_voters else {}

    def moves(self, occupancy: Occupancy) -> Moves:
        now = time.time()
        tenants = [
            self._tenant(each, occupancy, now)
            for each in occupancy.services
            if each.is_active or (each.purpose == "chat" and each.users(Status.DEPLOYED))
        ]
        # A deploy has waited only since the last one got its slot, so chats get every other turn.
        last_turn = _seconds(occupancy.last_turn_at)
        deploys = [
            Tenant(
                name=each.service,
                gpus=each.gpus,
                holds_slot=False,
                since=now,
                wanted_at=max(each.since.timestamp(), last_turn),
            )
            for each in occupancy.queue
        ]
        return choose(
            Demand(
                now=now,
                room=self._room,
                idle_seconds=self._idle_seconds,
                tenants=tenants,
                deploys=deploys,
                has_voters=self._has_voters,
            )
        )

    def _tenant(self, service: KnownService, occupancy: Occupancy, now: float) -> Tenant:
        deployed = {each.submission_id for each in service.users(Status.DEPLOYED)}
        is_pinned = deployed & (self._pinned | occupancy.in_channels)
        is_scored = deployed & occupancy.being_scored
        is_loading = service.state == "starting"
        since = service.ready_at if service.is_active else service.since
        waited_since = service.since if is_pinned or is_scored else service.wanted_at
        return Tenant(
            name=service.name,
            gpus=service.gpus,
            holds_slot=service.is_active,
            since=since.timestamp() if since else now,
            load_seconds=service.load_seconds or 0,
            worth=sum(self._weights.get(name, 0) for name in deployed),
            is_pinned=bool(is_pinned),
            is_busy=bool(is_loading or is_scored or has_a_run(service)),
            wanted_at=waited_since.timestamp() if waited_since else None,
            used_at=_seconds(service.used_at),
            chatted_at=_seconds(service.chatted_at),
        )


def has_a_run(service: KnownService) -> bool:
    """Whether a deploy or a profile holds the service, and so sees to its start."""
    return service.purpose != "chat" or bool(service.users(Status.PENDING))


def to_stop(services: Iterable[KnownService]) -> list[KnownService]:
    return [each for each in services if each.state == "stopping"]


def to_start(services: Iterable[KnownService]) -> list[KnownService]:
    """Return those that have a slot, and that no run is about to create."""
    return [s for s in services if s.is_active and not (s.is_created or has_a_run(s))]


def refuse_if_shut_out(registry: Registry, record: Record) -> None:
    """Raise if the submission waits for a slot that the pinned models will never give up."""
    waits = record.is_asleep or record.queue_position
    shut_out = (registry.facts.get("shut_out") or "").split() if waits else []
    if record.service and record.service.id in shut_out:
        raise PlatformError(
            "no_slot",
            f"{record.submission_id} cannot run, since pinned models and channels' members hold "
            "all the room for it.",
            "The operator should take one out of `retirement.pinned` or its channel, or raise "
            "`services.max_running` or `gpu_budget`.",
        )


def _weights(registry: Registry, policy: Retirement, evaluation: Evaluation) -> Mapping[str, float]:
    from audition.arena.pairing import Pairing  # It imports scipy, which is slow.

    deployed = registry.records.find(status=Status.DEPLOYED)
    meeting = [each.submission_id for each in deployed if evaluation.admits(each.scores)]
    return Pairing(registry, policy).weights(meeting) if meeting else {}


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else -math.inf
