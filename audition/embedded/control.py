"""Starts, finds and stops a home's background processes."""

import logging
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote, urlsplit

import httpx
from filelock import FileLock
from pydantic import Field

from audition.base.errors import RefusedError, TransientError
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.processes import (
    LOOPBACK,
    Detached,
    bind_loopback,
    flow_run_of,
    log_tail,
    marked,
    stop_all,
)
from audition.embedded.environment import environment, settings_digest
from audition.prefect_api import PrefectApi
from audition.records import Data, Status
from audition.registry import Registry, Ticket

logger = logging.getLogger(__name__)

START_SECONDS = 240


class StackInfo(Data):
    """Where the stack answers. The addresses are None once it is down."""

    home: str
    prefect_url: str | None = None
    prefect_password: str | None = Field(default=None, repr=False)
    """What the embedded server's UI asks for."""
    prefect_api_url: str | None = Field(default=None, repr=False)
    """For PREFECT_API_URL. The embedded server's has its password in it."""
    gateway_url: str | None = None
    stopped_processes: int = 0
    restored: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    not_restored: list[str] = []  # noqa: RUF012


class Stack:
    def __init__(self, home: Home, registry: Registry) -> None:
        self.home, self._registry = home, registry

    def api(self) -> PrefectApi | None:
        """The server in use, if it is running. Starts nothing."""
        if url := self._external_url():
            return PrefectApi(url)
        server = self._recorded("server")
        return self._own_api(server) if server and server.alive else None

    @contextmanager
    def reading_blocks(self) -> Iterator[PrefectApi | None]:
        """A server to read the saved blocks from, or None if this home has never had one.

        While the stack is down, a server is started for the read alone. No flow can run on it.
        """
        if not self._external_url():
            self.refuse_a_clusters_registry()
        if self.api() or not self._recorded("server"):
            yield self.api()
            return
        with self._lock():
            if api := self.api():
                yield api
                return
            server = self._start_server("reader")
            try:
                self._await("reader", server, self._own_api(server).is_healthy)
                yield self._own_api(server)
            finally:
                server.stop()

    def has_lost_its_runner(self) -> bool:
        return (runner := self._recorded("runner")) is not None and not runner.alive

    def start(self, *, reconcile: bool = True) -> PrefectApi:
        """Start whatever is not running yet. `reconcile` is False for a caller that will."""
        self.home.create()
        with self._lock():
            self._stop_unless_the_password_holds()
            cold = not self._runs_anything()
            if not self._external_url():
                self.refuse_a_clusters_registry()
            api = self.api() or self._own_api(self._start_server("server"))
            if (server := self._recorded("server")) and not self._external_url():
                self._await("server", server, api.is_healthy)
            # With a work pool, the flows are some worker's to run.
            if (api.deployment("deploy") or {}).get("work_pool_name"):
                self.refuse_the_wrong_registry()
                self._registry.database.prepare()
            else:
                self.refuse_a_clusters_registry()
                self._registry.database.migrate()
                self._ensure_runner(api, cold)
                if cold and reconcile and self._registry.records.counts().get(Status.PENDING):
                    api.start_run("reconcile", "after a crash", {})
            return api

    def start_gateway(self, api: PrefectApi) -> str:
        """Its address. One that was started for another server is replaced."""
        with self._lock():
            gateway = self._recorded("gateway")
            process = gateway and gateway.process()
            if gateway and process and process.environ().get("PREFECT_API_URL") != api.url:
                gateway.stop()
            if not (gateway and gateway.alive):
                logger.info("Starting the gateway")
                with self._listener("gateway") as listener:
                    gateway = self._detach("gateway", "audition.web", api.url, listener)
            url = str(gateway.url)
            self._await("gateway", gateway, lambda: answers(f"{url}/health"))
            return url

    def gateway_url(self) -> str | None:
        return gateway.url if (gateway := self._recorded("gateway")) and gateway.alive else None

    def stop(self) -> int:
        """End every process of this home. The server goes last, so that runs can report."""
        if not self.home.stack.is_dir():
            return 0
        with self._lock():
            # If the registry cannot be reached, the next start resumes them instead.
            with suppress(TransientError):
                if self._recorded("runner") and not self._registry.facts.get("namespace"):
                    self._fail_pending()  # First, or the runner would report them as cancelled.
            return self._stop_processes()

    def _stop_processes(self) -> int:
        server, stopped = self._recorded("server"), set()
        last = server.process() if server else None
        while processes := marked(OWNER_VARIABLE, str(self.home.root)):
            group = [process for process in processes if process != last] or processes
            stop_all(group)
            stopped |= {process.pid for process in group}
        return len(stopped)

    def _stop_unless_the_password_holds(self) -> None:
        """Stop a stack whose server does not ask for the password that is in the home's file."""
        auth, server = self.home.prefect_auth(), self._recorded("server")
        process = server.process() if server else None
        if process and process.environ().get("PREFECT_SERVER_API_AUTH_STRING") != auth:
            logger.info("Restarting the stack with this home's password")
            self._stop_processes()

    def refuse_a_clusters_registry(self) -> None:
        """A runner here would fail the cluster's deploys, and tear down none of its services."""
        if namespace := self._registry.facts.get("namespace"):
            raise RefusedError(
                "prefect_unavailable",
                f"AUDITION_DATABASE_URL is the registry of a cluster (namespace {namespace}), and "
                "PREFECT_API_URL does not name a server that has its flows.",
                "Set PREFECT_API_URL to the cluster's, or unset AUDITION_DATABASE_URL.",
            )

    def refuse_the_wrong_registry(self) -> None:
        """One in a file here, beside a cluster's server, would show none of its submissions."""
        if not (self._registry.database.is_file and (url := self._external_url())):
            return
        api = PrefectApi(url)
        pool = (api.deployment("deploy") or {}).get("work_pool_name")
        kind = pool and (api.call("GET", f"/work_pools/{quote(pool)}") or {}).get("type")
        if kind == "kubernetes":
            raise RefusedError(
                "registry_unavailable",
                f"The flows of {api.url} run on Kubernetes, which cannot see a registry here.",
                "Set AUDITION_DATABASE_URL to the cluster's registry, or unset PREFECT_API_URL.",
            )

    def _runs_anything(self) -> bool:
        """Whether the runner is alive, or a flow run that has outlived it."""
        if (runner := self._recorded("runner")) and runner.alive:
            return True
        processes = marked(OWNER_VARIABLE, str(self.home.root))
        return any(map(flow_run_of, processes))

    def _start_server(self, name: str) -> Detached:
        logger.info("Starting the Prefect server in %s", self.home.root)
        if left := self._recorded("reader"):  # Alive only if its command was killed.
            left.stop()
        with self._listener(name) as listener:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"
            return self._detach(name, "audition.embedded.server", url, listener)

    def _own_api(self, server: Detached) -> PrefectApi:
        return PrefectApi(f"{server.url}/api", self.home.prefect_auth())

    def _listener(self, name: str) -> socket.socket:
        """On the same port as last time, if it is free, so that bookmarks keep working."""
        earlier = self._recorded(name)
        return bind_loopback((earlier and urlsplit(earlier.url or "").port) or 0)

    def _detach(self, name: str, module: str, api_url: str, listener: socket.socket) -> Detached:
        return Detached.start(
            module,
            record=self.home.stack / f"{name}.json",
            log=self.home.stack / f"{name}.log",
            env=self._environment(api_url),
            listener=listener,
        )

    def _ensure_runner(self, api: PrefectApi, cold: bool) -> None:
        folder = self.home.stack
        ready, settings = folder / "runner.ready", folder / "runner.settings"
        wanted = f"{api.url}\n{settings_digest()}"
        runner = self._recorded("runner")
        started_with = settings.read_text() if settings.exists() else ""
        if runner and runner.alive and not started_with.startswith(f"{api.url}\n"):
            runner.stop()  # It serves another server.
        if not (runner and runner.alive):
            logger.info("Starting the runner")
            ready.unlink(missing_ok=True)
            settings.write_text(wanted)
            runner = Detached.start(
                "audition.embedded.runner",
                ["--ready-file", str(ready), *(["--cold"] if cold else [])],
                record=folder / "runner.json",
                log=folder / "runner.log",
                env=self._environment(api.url),
            )
        elif started_with != wanted:
            logger.warning(
                "The stack is running with other HF_* variables, or from another installation, "
                "than this command. `audition down` and `audition up` restart it with these."
            )
        self._await("runner", runner, ready.exists)

    def _await(self, name: str, process: Detached, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if not process.alive or time.monotonic() > deadline:
                process.stop()
                log = self.home.stack / f"{name}.log"
                raise TransientError(
                    "stack_failed",
                    f"The stack's {name} did not start. Its log ends:\n{log_tail(log, 5)}",
                    f"Read {log}, mend the cause, and run `audition up`.",
                )
            time.sleep(0.1)

    def _fail_pending(self) -> None:
        """For when no run is about to be left."""
        failure = TransientError(
            "interrupted", "The stack stopped during the deploy.", "Redeploy to start again."
        ).failure
        for record in self._registry.records.find(status=Status.PENDING):
            ticket = Ticket(record.submission_id, record.epoch)
            self._registry.journal.close_stages(ticket)
            self._registry.submissions.fail(ticket, failure, actor="the stack")
        self._registry.follow_ups.end_running(
            TransientError("interrupted", "The stack stopped.", "Run it again.").failure
        )

    def _environment(self, api_url: str) -> dict[str, str]:
        external = self._external_url() is not None
        return environment(self.home, self._registry.database.url, api_url, external=external)

    def _external_url(self) -> str | None:
        """PREFECT_API_URL, unless it only points at this home's own server."""
        url, server = os.environ.get("PREFECT_API_URL", "").rstrip("/"), self._recorded("server")
        plain = re.sub(r"//[^/]*@", "//", url).replace("//localhost:", f"//{LOOPBACK}:")
        own = server and plain == f"{server.url}/api"
        return None if own else url or None

    def _recorded(self, name: str) -> Detached | None:
        return Detached.recorded(self.home.stack / f"{name}.json")

    def _lock(self) -> FileLock:
        return FileLock(self.home.stack / "lock")


def answers(url: str) -> bool:
    try:
        return httpx.get(url, timeout=3, trust_env=False).is_success
    except httpx.HTTPError:
        return False


class Attached(Stack):
    """For the gateway, which uses the server that it was given and starts nothing."""

    def __init__(self, home: Home, registry: Registry, api: PrefectApi) -> None:
        super().__init__(home, registry)
        self._api = api

    def api(self) -> PrefectApi:
        return self._api

    def start(self, *, reconcile: bool = True) -> PrefectApi:
        return self._api
