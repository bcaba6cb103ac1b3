"""Starts, finds and stops a home's stack: its Prefect server, runner and gateway."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock
from pydantic import Field

from audition.base.errors import TransientError
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.polling import answers
from audition.base.processes import flow_run_of, marked, stop_all, url_of
from audition.embedded import hosting, mismatches
from audition.embedded.background import BackgroundProcess
from audition.embedded.environment import environment, external_api_url, settings_digest
from audition.prefect_api import PrefectApi
from audition.reconciling.interrupted import fail_open_work
from audition.records import Data, Status
from audition.registry import Registry

logger = logging.getLogger(__name__)

_SETTINGS_VARIABLE = "AUDITION_SETTINGS_DIGEST"


class StackInfo(Data):
    """Where the stack answers. The addresses are None once it is down."""

    home: str
    prefect_url: str | None = None
    prefect_password: str | None = Field(default=None, repr=False)
    """The password that the embedded server's UI asks for."""
    prefect_api_url: str | None = Field(default=None, repr=False)
    """The value for PREFECT_API_URL. The embedded server's has its password in it."""
    gateway_url: str | None = None
    stopped_processes: int = 0
    restored: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    not_restored: list[str] = []  # noqa: RUF012


class Stack:
    """A home's background processes. With PREFECT_API_URL, that server replaces the home's own."""

    def __init__(self, home: Home, registry: Registry) -> None:
        self.home, self._registry = home, registry
        self._server = BackgroundProcess(home, "server", "audition.embedded.server")
        # The same server, when it is started only to read blocks.
        self._reader = BackgroundProcess(home, "reader", "audition.embedded.server")
        self._runner = BackgroundProcess(home, "runner", "audition.embedded.runner")
        self._gateway = BackgroundProcess(home, "gateway", "audition.web")

    def api(self) -> PrefectApi | None:
        """Return the server in use, if it is running. Starts nothing."""
        if url := self._external_url():
            return PrefectApi(url)
        return self._own_api(self._server) if self._server.alive else None

    @contextmanager
    def reading_blocks(self) -> Iterator[PrefectApi | None]:
        """Yield a server to read the saved blocks from, or None if this home has never had one.

        While the stack is down, a server is started for the read alone. No flow can run on it.
        """
        if not self._external_url():
            self.refuse_a_clusters_registry()
        if self.api() or not self._server.recorded:
            yield self.api()
            return
        with self._lock():
            if api := self.api():
                yield api
                return
            try:
                yield self._ensure_server(self._reader)
            finally:
                self._reader.stop()
                if not self._runner.alive:
                    hosting.release(self.home)

    def has_lost_its_runner(self) -> bool:
        return self._runner.recorded is not None and not self._runner.alive

    def start(self, *, reconcile: bool = True) -> PrefectApi:
        """Start whatever is not running yet. `reconcile` is False for a caller that will."""
        self.home.create()
        with self._lock():
            self._stop_if_the_password_changed()
            cold = not self._runs_anything()
            if url := self._external_url():
                api = PrefectApi(url)
            else:
                self.refuse_a_clusters_registry()
                api = self._ensure_server(self._server)
            if api.work_pool():  # Its workers run the flows.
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
        """Start the gateway and return its address. One that uses another server is replaced."""
        gateway = self._gateway
        with self._lock():
            if gateway.variable("PREFECT_API_URL") != api.url:
                gateway.stop()
                logger.info("Starting the gateway")
                with gateway.listener() as listener:
                    gateway.start(self._environment(api.url), listener)
            gateway.wait_for(lambda: answers(f"{gateway.url}/health"))
            return str(gateway.url)

    def gateway_url(self) -> str | None:
        return self._gateway.url if self._gateway.alive else None

    def stop(self) -> int:
        """End every process of this home, and return how many there were."""
        if not self.home.stack.is_dir():
            return 0
        with self._lock():
            # If the registry cannot be reached, the next start resumes the deploys instead.
            with suppress(TransientError):
                if self._runner.recorded and not self._registry.facts.get("namespace"):
                    fail_open_work(self._registry)  # First, or the runner would call it cancelled.
            stopped = self._stop_processes()
            hosting.release(self.home)
            return stopped

    def refuse_a_clusters_registry(self) -> None:
        mismatches.refuse_a_clusters_registry(self._registry)

    def refuse_the_wrong_registry(self) -> None:
        if url := self._external_url():
            mismatches.refuse_a_local_registry(self._registry, PrefectApi(url))

    def _stop_processes(self) -> int:
        """The server goes last, so that runs can still report to it."""
        server, stopped = self._server.recorded, set()
        last = server.process() if server else None
        while processes := marked(OWNER_VARIABLE, str(self.home.root)):
            group = [process for process in processes if process != last] or processes
            stop_all(group)
            stopped |= {process.pid for process in group}
        return len(stopped)

    def _stop_if_the_password_changed(self) -> None:
        auth, server = self.home.prefect_auth(), self._server
        if server.variable("PREFECT_SERVER_API_AUTH_STRING") != auth and server.alive:
            logger.info("Restarting the stack with this home's password")
            self._stop_processes()

    def _runs_anything(self) -> bool:
        """Whether the runner is alive, or a flow run that has outlived it."""
        root = str(self.home.root)
        return self._runner.alive or any(map(flow_run_of, marked(OWNER_VARIABLE, root)))

    def _ensure_server(self, server: BackgroundProcess) -> PrefectApi:
        self._reader.stop()  # Alive only if its command was killed.
        if not server.alive:
            logger.info("Starting the Prefect server in %s", self.home.root)
            with server.listener() as listener:
                server.start(self._environment(f"{url_of(listener)}/api"), listener)
        api = self._own_api(server)
        with hosting.claiming(self.home):
            server.wait_for(api.is_healthy)
        return api

    def _ensure_runner(self, api: PrefectApi, cold: bool) -> None:
        runner, digest = self._runner, settings_digest()
        ready = runner.file("ready")
        if runner.variable("PREFECT_API_URL") != api.url:
            runner.stop()  # If it is alive, it serves another server.
            logger.info("Starting the runner")
            ready.unlink(missing_ok=True)
            runner.start(
                self._environment(api.url) | {_SETTINGS_VARIABLE: digest},
                arguments=["--ready-file", str(ready), *(["--cold"] if cold else [])],
            )
        elif runner.variable(_SETTINGS_VARIABLE) != digest:
            logger.warning(
                "The stack is running with other HF_* variables, or from another installation, "
                "than this command. `audition down` and `audition up` restart it with these."
            )
        with hosting.claiming(self.home):
            runner.wait_for(ready.exists)

    def _own_api(self, server: BackgroundProcess) -> PrefectApi:
        return PrefectApi(f"{server.url}/api", self.home.prefect_auth())

    def _environment(self, api_url: str) -> dict[str, str]:
        external = self._external_url() is not None
        return environment(self.home, self._registry.database.url, api_url, external=external)

    def _external_url(self) -> str | None:
        return external_api_url(self._server.url)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Take the turn to start or stop processes, unless they are another machine's."""
        with FileLock(self.home.stack / "lock"):
            hosting.refuse_another_hosts(self.home)
            yield


class AttachedStack(Stack):
    """The stack as the gateway sees it: it uses the server that it was given, and starts none."""

    def __init__(self, home: Home, registry: Registry, api: PrefectApi) -> None:
        super().__init__(home, registry)
        self._api = api

    def api(self) -> PrefectApi:
        return self._api

    def start(self, *, reconcile: bool = True) -> PrefectApi:
        return self._api
