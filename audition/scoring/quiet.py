"""On one machine, background work shares its processors with users and with deploys."""

import time
from collections.abc import Mapping
from contextlib import ExitStack

from audition.registry import Registry
from audition.registry.follow_ups import FollowUpLease
from audition.runtime.caller import ServiceCaller

PATIENCE_SECONDS = 60


class Neighbours:
    """Watches the deployed services' users, and the deploys under way.

    Each look also raises SupersededError once the turn has lapsed.
    """

    def __init__(self, registry: Registry, turn: FollowUpLease, *, shared: bool) -> None:
        """Where processors are not `shared`, there is nobody to watch."""
        self._registry, self._turn, self._shared = registry, turn, shared
        self._callers: dict[tuple[str, str], ServiceCaller] = {}
        self._open = ExitStack()
        self._seen: Mapping[str, int] | None = None

    def close(self) -> None:
        self._open.close()

    def wait_for_quiet(self) -> None:
        """For a while only: a machine that is never quiet must not hold the work up for ever."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (seen := self._users_served()) is None and time.monotonic() < deadline:
            time.sleep(0.5)
        self._seen = seen

    def have_stirred(self) -> bool:
        """Since the last wait."""
        now = self._users_served()
        if now is None or self._seen is None:
            return True
        return any(count > self._seen.get(name, 0) for name, count in now.items())

    def _users_served(self) -> Mapping[str, int] | None:
        """By service, or None while anyone is busy."""
        self._registry.follow_ups.check(self._turn)
        served: dict[str, int] = {}
        for name, endpoint in self._registry.records.endpoints().items() if self._shared else ():
            if endpoint is None:
                return None
            if (endpoint, name) not in self._callers:
                caller = self._open.enter_context(ServiceCaller(endpoint, name))
                self._callers[endpoint, name] = caller
            at_present, served[name] = self._callers[endpoint, name].users()
            if at_present:
                return None
        return served
