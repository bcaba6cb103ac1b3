"""One background process of a home, known by its files in the `stack` folder."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from audition.base.errors import TransientError
from audition.base.home import Home
from audition.base.polling import wait_until
from audition.base.processes import Detached, bind_loopback, log_tail

START_SECONDS = 240


@dataclass(frozen=True)
class BackgroundProcess:
    home: Home
    name: str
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

    def variable(self, name: str) -> str | None:
        """Read a variable from its environment. Returns None if it is not running."""
        recorded = self.recorded
        process = recorded.process() if recorded else None
        return process.environ().get(name) if process else None

    def listener(self) -> socket.socket:
        """Bind the port that it last had, if that is free, so that bookmarks keep working."""
        return bind_loopback(urlsplit(self.url or "").port or 0)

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
        if is_ready():
            return
        in_time = wait_until(lambda: not self.alive or is_ready(), every=0.1, seconds=START_SECONDS)
        if not (in_time and self.alive):
            self.stop()
            log = self.file("log")
            raise TransientError(
                "stack_failed",
                f"The stack's {self.name} did not start. Its log ends:\n{log_tail(log, 5)}",
                f"Read {log}, mend the cause, and run `audition up`.",
            )

    def stop(self) -> None:
        if recorded := self.recorded:
            recorded.stop()
