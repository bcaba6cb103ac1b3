"""Lets background work wait for users and deploys, where they share one machine's processors."""

from collections.abc import Mapping
from contextlib import ExitStack

from audition.base.polling import wait_until
from audition.registry import Registry
from audition.registry.follow_ups import FollowUpLease
from audition.runtime.caller import ServiceCaller

PATIENCE_SECONDS = 60


class Neighbours:
    """Watches the deployed services' users, and the deploys under way.

    Where processors are not `shared`, there is nobody to watch. Each look also raises
    SupersededError once the lease has lapsed.
    """

    def __init__(self, registry: Registry, turn: FollowUpLease, *, shared: bool) -> None:
        self._registry, self._turn, self._shared = registry, turn, shared
        self._callers: dict[tuple[str, str], ServiceCaller] = {}
        self._open = ExitStack()
        self._seen: Mapping[str, int] | None = None

    def close(self) -> None:
        self._open.close()

    def wait_for_quiet(self) -> None:
        """Wait until nobody is busy, but not for ever: a machine may never be quiet."""

        def is_quiet() -> bool:
            self._seen = self._users_served()
            return self._seen is not None

        wait_until(is_quiet, every=0.5, seconds=PATIENCE_SECONDS)

    def have_stirred(self) -> bool:
        """Say whether any user or deploy has been active since the last wait."""
        now = self._users_served()
        if now is None or self._seen is None:
            return True
        return any(count > self._seen.get(name, 0) for name, count in now.items())

    def _users_served(self) -> Mapping[str, int] | None:
        """Count each service's users' requests so far. Returns None while anyone is busy."""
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
