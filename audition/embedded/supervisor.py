"""Keeps a home's stack and services running: `python -m audition.embedded.supervisor`.

It starts a dead Prefect server, runner or gateway again. For the runs that died with them, and for
a service that does not stay up, it calls `reconcile` early, which has the rules and the limits.
"""

import logging
import os
import time
from collections.abc import Callable

from audition.base.errors import AuditionError
from audition.base.home import Home
from audition.base.redaction import redact_logs
from audition.embedded.control import Stack
from audition.embedded.log_files import rotate_logs
from audition.embedded.service_keeper import ServiceKeeper
from audition.embedded.service_watch import ServiceWatch
from audition.prefect_api import is_on_schedule
from audition.registry import Database, Registry
from audition.runtime import LocalRuntime

logger = logging.getLogger("audition.supervisor")

LOOK_SECONDS = 2
RETRY_SECONDS = 20


class Supervisor:
    def __init__(self, stack: Stack, registry: Registry) -> None:
        self._stack = stack
        self._services = ServiceKeeper(LocalRuntime(stack.home), registry)
        self._reasons: list[str] = []
        self._retry_at: dict[Callable[[], None], float] = {}

    def is_in_charge(self) -> bool:
        """False once its home is deleted, or has another supervisor."""
        recorded = self._stack.processes.supervisor.recorded
        return recorded is not None and recorded.pid == os.getpid()

    def look(self) -> None:
        """Do each duty once. One that fails is left for a while, and holds up no other."""
        for duty in (self._restart_services, self._restart, self._reconcile, self._rotate):
            if time.monotonic() < self._retry_at.get(duty, 0):
                continue
            try:
                duty()
            except Exception as error:
                logger.error("%s", error, exc_info=not isinstance(error, AuditionError))
                self._retry_at[duty] = time.monotonic() + RETRY_SECONDS

    def _restart(self) -> None:
        if not (dead := self._stack.processes.dead()):
            return
        for process in dead:
            logger.warning("The %s has ended", process.title)
        self._stack.restart_dead()
        if dead != [self._stack.processes.gateway]:
            self._reasons.append("after a crash")

    def _restart_services(self) -> None:
        self._reasons += [f"after {name} stopped" for name in self._services.look()]

    def _reconcile(self) -> None:
        if not (self._reasons and (api := self._stack.api())):
            return
        if is_on_schedule(api.deployment("reconcile")):  # Pausing it says: repair nothing.
            api.start_run("reconcile", self._reasons[0], {})
        self._reasons.clear()

    def _rotate(self) -> None:
        rotate_logs(self._stack.home)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("audition").setLevel(logging.INFO)
    redact_logs()
    home = Home.locate()
    registry = Registry(Database.of(home))
    stack = Stack(home, registry)
    supervisor = Supervisor(stack, registry)
    time.sleep(LOOK_SECONDS)  # Its starter writes the record of it.
    ServiceWatch(
        registry,
        # A cluster's services are its gateway's to watch.
        api=lambda: None if registry.facts.get("namespace") else stack.api(),
        is_in_reach=lambda service: (home.services / service.name).is_dir(),
    ).start()
    while supervisor.is_in_charge():
        supervisor.look()
        time.sleep(LOOK_SECONDS)


if __name__ == "__main__":
    main()
