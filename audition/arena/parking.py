"""Chooses which services hold the slots, as a pure function. All times are in seconds.

Those that someone waits for come first: a chat's, a deploy's, a pinned model's. The rest of the
room goes round by what battles would tell of each service's models.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from audition.registry.slots import Moves, Room

# A service that is in use stays for this many times its load, which so takes a seventh at most.
STAY_IN_LOADS = 6
LEAST_STAY = 30
# One that has had no user for this long, and for as long as it took to load, is not in use.
QUIET = 15
# A battle never takes the slot of a model that someone has chatted with this lately.
CHAT_PAUSE = 60


@dataclass(frozen=True, kw_only=True)
class Tenant:
    """A service that holds a slot, or could."""

    name: str
    gpus: int = 0
    holds_slot: bool
    since: float
    """When it became ready, or was parked."""
    load_seconds: float = 0
    worth: float = 0
    """The sum of its models' weights in pairing."""
    is_pinned: bool = False
    is_busy: bool = False
    """Whether it is loading, or a deploy or a follow-up is at work on it."""
    wanted_at: float | None = None
    """Since when someone has waited for it."""
    used_at: float = -math.inf
    chatted_at: float = -math.inf

    @property
    def stay(self) -> float:
        return max(LEAST_STAY, STAY_IN_LOADS * self.load_seconds)


@dataclass(frozen=True, kw_only=True)
class Demand:
    """All that the choice depends on."""

    now: float
    room: Room
    idle_seconds: float | None = None
    tenants: Sequence[Tenant]
    deploys: Sequence[Tenant] = ()
    """The services that deploys and profiles wait for, in turn. Each run starts its own."""
    has_voters: bool = False

    @property
    def parks(self) -> bool:
        return self.room.slots is not None or self.idle_seconds is not None


def choose(demand: Demand) -> Moves:
    choice = _Choice(demand)
    choice.park_the_idle()
    choice.park_the_surplus()
    if choice.serve_those_who_wait():
        choice.fill_free_slots()
        choice.rotate()
    return Moves(choice.park, choice.wake, choice.shut_out)


class _Choice:
    def __init__(self, demand: Demand) -> None:
        self.park: dict[str, str] = {}
        self.wake: dict[str, str] = {}
        self.shut_out: list[str] = []
        self._demand, self._now, self._room = demand, demand.now, demand.room
        self._holders = [each for each in demand.tenants if each.holds_slot]
        self._parked = [each for each in demand.tenants if not each.holds_slot]
        self._coming: list[Tenant] = []

    def park_the_idle(self) -> None:
        limit = self._demand.idle_seconds or math.inf
        for each in self._movable():
            # Whoever woke it must get their reply, however short the limit.
            least = limit if each.used_at > each.since else max(limit, QUIET)
            if self._unused_for(each) >= least:
                self._evict([each], "it has had no user for idle_minutes")

    def park_the_surplus(self) -> None:
        for each in self._yielding():
            if not self._fits():
                self._evict([each], "more are running than there is room for")

    def serve_those_who_wait(self) -> bool:
        """Make room for each in turn. Returns False if one must wait: nobody overtakes it."""
        asked = sorted((t for t in self._parked if t.wanted_at is not None), key=_wanted_at)
        pinned = [each.gpus for each in self._holders if each.is_pinned]
        for each in heapq.merge(asked, self._demand.deploys, key=_wanted_at):
            if each.name in (other.name for other in self._coming):
                continue
            if not self._room.holds([*pinned, each.gpus]):
                self.shut_out += [each.name] if pinned else []
                continue
            leaving = self._making_room(each, self._yielding())
            if leaving is None:
                return False
            self._evict(leaving, f"{each.name} is waited for")
            self._admit(each, "it is waited for" if each in asked else None)
        return True

    def fill_free_slots(self) -> None:
        for each in self._next_in_line():
            is_needed = self._demand.has_voters and each.worth
            if (is_needed or self._demand.idle_seconds is None) and self._fits(each):
                self._admit(each, "there is room")

    def rotate(self) -> None:
        """Swap services for the voters. At least half stay, so that battles link old and new."""
        for each in self._next_in_line() if self._demand.has_voters else ():
            claim = each.worth * (self._now - each.since)
            done = [
                other
                for other in self._movable()
                if self._has_stayed(other)
                and self._now - other.chatted_at >= CHAT_PAUSE
                and claim > other.worth * other.stay
            ]
            leaving = self._making_room(each, done)
            if not leaving:
                return
            new = len(self._coming) + sum(map(self._is_new, self._holders))
            is_linked = 2 * (new + 1) <= len(self._holders) + len(self._coming)
            if not is_linked and any(other.worth for other in leaving):
                return
            self._evict(leaving, f"it is the turn of {each.name}")
            self._admit(each, "it is its turn to meet voters")

    def _next_in_line(self) -> list[Tenant]:
        """Order the parked by worth and by wait, so that each gets turns in step with its worth."""
        coming = {each.name for each in self._coming}
        rest = (each for each in self._parked if each.name not in coming)
        return sorted(rest, key=lambda each: (-each.worth * (self._now - each.since), -each.since))

    def _movable(self) -> list[Tenant]:
        """Return those that may be parked at all, first the one that would be missed least."""

        def missed(each: Tenant) -> tuple[bool, float, float]:
            is_chatting = self._now - each.chatted_at < CHAT_PAUSE
            return is_chatting, each.worth / max(1, self._now - each.since), each.used_at

        free = (each for each in self._holders if not (each.is_pinned or each.is_busy))
        return sorted(free, key=missed) if self._demand.parks else []

    def _yielding(self) -> list[Tenant]:
        """Return those that give way to someone who waits."""

        def is_quiet(each: Tenant) -> bool:
            # Voters cannot use it while its only opponent is loading.
            meets_voters = self._demand.has_voters and each.worth
            return not meets_voters and self._unused_for(each) >= max(QUIET, each.load_seconds)

        return [each for each in self._movable() if self._has_stayed(each) or is_quiet(each)]

    def _making_room(self, newcomer: Tenant, candidates: Sequence[Tenant]) -> list[Tenant] | None:
        """Return the first candidates that have to go for it, or None if all would not do."""
        leaving = list(candidates)
        if not self._fits(newcomer, without=leaving):
            return None
        for each in reversed(candidates):
            if self._fits(newcomer, without=[other for other in leaving if other is not each]):
                leaving.remove(each)
        return leaving

    def _fits(self, *newcomers: Tenant, without: Sequence[Tenant] = ()) -> bool:
        gone = {each.name for each in without}
        staying = (each for each in self._holders if each.name not in gone)
        return self._room.holds(each.gpus for each in (*staying, *self._coming, *newcomers))

    def _evict(self, leaving: Iterable[Tenant], reason: str) -> None:
        for each in leaving:
            self._holders.remove(each)
            self.park[each.name] = reason

    def _admit(self, tenant: Tenant, reason: str | None) -> None:
        """Count it as holding a slot. Without a reason, that is only kept free for it."""
        self._coming.append(tenant)
        if reason:
            self.wake[tenant.name] = reason

    def _has_stayed(self, tenant: Tenant) -> bool:
        return self._now - tenant.since >= tenant.stay

    def _is_new(self, tenant: Tenant) -> bool:
        return self._now - tenant.since < tenant.stay / 2

    def _unused_for(self, tenant: Tenant) -> float:
        return self._now - max(tenant.since, tenant.used_at)


def _wanted_at(tenant: Tenant) -> float:
    return tenant.wanted_at or 0
