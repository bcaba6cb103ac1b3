"""A home's background processes, each known by its files in the `stack` folder."""

import logging
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from audition.base.errors import RefusedError, TransientError
from audition.base.home import Home
from audition.base.polling import wait_until
from audition.base.processes import Detached, log_tail
from audition.embedded.ports import KeptPort

logger = logging.getLogger(__name__)

START_SECONDS = 240


@dataclass(frozen=True)
class BackgroundProcess:
    home: Home
    name: str
    title: str
    module: str

    def file(self, suffix: str) -> Path:
        return self.home.stack / f"{self.name}.{suffix}"

    @property
    def recorded(self) -> Detached | None:
        """The process that was last started, alive or not."""
        return Detached.recorded(self.file("json"))

    @property
    def url(self) -> str | None:
        """The address that it last had."""
        recorded = self.recorded
        return recorded.url if recorded else None

    @property
    def alive(self) -> bool:
        recorded = self.recorded
        return recorded is not None and recorded.alive

    @property
    def wanted(self) -> bool:
        """Whether it was started since the last `audition down`, and so should be running."""
        return self.file("wanted").exists()

    @property
    def failed_to_start(self) -> bool:
        return self.file("failed").exists()

    @property
    def port(self) -> KeptPort:
        return KeptPort(self.file("port"), self.title)

    def variable(self, name: str) -> str | None:
        """Read a variable from its environment. Returns None if it is not running."""
        recorded = self.recorded
        return recorded.environment().get(name) if recorded else None

    def listener(self) -> socket.socket:
        """Bind its port, or another if that is taken, with a warning."""
        try:
            listener = self.port.bind(self.recorded.port if self.recorded else None)
        except RefusedError:
            self.file("failed").touch()
            raise
        if moved := self.port.fault(listener.getsockname()[1]):
            logger.warning("%s %s", moved.message, moved.fix)
        return listener

    def start(
        self,
        env: Mapping[str, str],
        listener: socket.socket | None = None,
        arguments: Sequence[str] = (),
    ) -> None:
        record, log = self.file("json"), self.file("log")
        Detached.start(self.module, arguments, record=record, log=log, env=env, listener=listener)

    def wait_for(self, is_ready: Callable[[], bool]) -> None:
        """Wait until it is ready. If it dies or takes too long, stop it and quote its log."""
        in_time = wait_until(lambda: not self.alive or is_ready(), every=0.1, seconds=START_SECONDS)
        if not (in_time and self.alive):
            self.stop()
            self.file("failed").touch()
            log = self.file("log")
            raise TransientError(
                "stack_failed",
                f"The {self.title} did not start. Its log ends:\n{log_tail(log, 5)}",
                f"Read {log}, mend the cause, and run `audition up`.",
            )
        self.file("failed").unlink(missing_ok=True)

    def want(self) -> None:
        self.file("wanted").touch()

    def give_up(self) -> None:
        """Let it stay down when it ends."""
        self.file("wanted").unlink(missing_ok=True)

    def forget(self) -> None:
        """Stop it, and leave no record that it ever ran."""
        self.stop()
        self.file("json").unlink(missing_ok=True)

    def stop(self, *, descendants: bool = True) -> None:
        if recorded := self.recorded:
            recorded.stop(descendants=descendants)


class StackProcesses:
    def __init__(self, home: Home) -> None:
        server = "audition.embedded.server"
        self.server = BackgroundProcess(home, "server", "Prefect server", server)
        # The same server, when it is started only to read blocks.
        self.reader = BackgroundProcess(home, "reader", "Prefect server", server)
        self.runner = BackgroundProcess(home, "runner", "runner", "audition.embedded.runner")
        self.gateway = BackgroundProcess(home, "gateway", "gateway", "audition.web")
        self.supervisor = BackgroundProcess(
            home, "supervisor", "supervisor", "audition.embedded.supervisor"
        )

    def wanted(self) -> list[BackgroundProcess]:
        """Return those that the supervisor keeps running."""
        return [each for each in (self.server, self.runner, self.gateway) if each.wanted]

    def dead(self) -> list[BackgroundProcess]:
        return [each for each in self.wanted() if not each.alive]
