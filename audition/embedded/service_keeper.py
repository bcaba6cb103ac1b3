"""Starts a local service again when it is killed or frozen, as a kubelet does a container."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from audition.base.naming import ServiceId
from audition.base.polling import answers
from audition.base.processes import Detached
from audition.records import Status
from audition.registry import Registry
from audition.registry.services import KnownService
from audition.runtime import LocalRuntime

logger = logging.getLogger(__name__)

# One that dies more often gets a whole redeploy, which checks it and counts towards a limit.
MAX_RESTARTS, WINDOW_SECONDS = 3, 600
# How long a process may leave /health unanswered: if it uses no processor time, and if it does.
FROZEN_SECONDS, SILENT_SECONDS = 15, 120


@dataclass
class _Silence:
    since: float
    processor_seconds: float
    still_since: float


@dataclass
class _Seen:
    env: dict[str, str]
    """Kept only here, since it holds the store's keys."""
    restarts: list[float] = field(default_factory=list)
    silence: _Silence | None = None
    ending: str | None = None
    """Why it was killed, if it was killed here."""


class ServiceKeeper:
    def __init__(
        self, runtime: LocalRuntime, registry: Registry, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._runtime, self._registry, self._clock = runtime, registry, clock
        self._seen: dict[ServiceId, _Seen] = {}

    def look(self) -> list[str]:
        """Restart the deployed models' services that have died. Returns those that it cannot.

        One that it never saw running is left alone: `audition up` brings those back, one at a time.
        """
        listed = {each.id for each in self._runtime.services() if each.id.purpose == "chat"}
        self._seen = {service: seen for service, seen in self._seen.items() if service in listed}
        needed = self._needed() if listed else {}
        given_up = []
        for service in listed:
            if process := self._runtime.process_of(service):
                if service not in self._seen and (env := process.environment()):
                    self._seen[service] = _Seen(env)
                if service in self._seen:
                    is_suspect = service in needed and needed[service].state != "running"
                    self._kill_if_hung(self._seen[service], process, is_suspect)
            elif service in self._seen and (known := self._needed().get(service)):
                logger.warning("The service %s has ended", service.name)
                if not self._restart(known):
                    del self._seen[service]
                    given_up.append(service.name)
        return given_up

    def _needed(self) -> dict[ServiceId, KnownService]:
        known = self._registry.services.all()
        return {each.id: each for each in known if each.is_active and each.users(Status.DEPLOYED)}

    def _kill_if_hung(self, seen: _Seen, service: Detached, is_suspect: bool) -> None:
        """A service ends itself if its engine hangs. This is for one that cannot even do that."""
        if not is_suspect or answers(f"{service.url}/health"):
            seen.silence = None
            return
        with suppress(psutil.NoSuchProcess):
            process, now = psutil.Process(service.pid), self._clock()
            used = sum(process.cpu_times()[:2])
            silence = seen.silence = seen.silence or _Silence(now, used, now)
            if used != silence.processor_seconds:
                silence.processor_seconds, silence.still_since = used, now
            if now - silence.still_since >= FROZEN_SECONDS or now - silence.since >= SILENT_SECONDS:
                seen.ending = "hung"
                process.kill()

    def _restart(self, service: KnownService) -> bool:
        seen, now = self._seen[service.id], self._clock()
        ending, seen.ending, seen.silence = seen.ending or "ended without saying why", None, None
        seen.restarts = [at for at in seen.restarts if now - at < WINDOW_SECONDS] + [now]
        if len(seen.restarts) > MAX_RESTARTS or not self._runtime.restart(service.id, seen.env):
            return False
        message = f"The service's process {ending}, and was started again."
        for user in service.users(Status.DEPLOYED):
            self._registry.journal.log(user.submission_id, "WARNING", "supervisor", message)
        return True
