"""Starts, finds and stops a home's stack: its Prefect server, runner, gateway and supervisor."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock
from pydantic import Field

from audition.base.errors import TransientError
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.polling import answers
from audition.base.processes import bind_loopback, flow_run_of, marked, stop_all, url_of
from audition.embedded import hosting, mismatches
from audition.embedded.background import BackgroundProcess, StackProcesses
from audition.embedded.environment import environment, external_api_url, settings_digest
from audition.prefect_api import PrefectApi
from audition.reconciling.interrupted import fail_open_work
from audition.records import Data, Status
from audition.registry import Registry
from audition.runtime import LocalRuntime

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
        self.processes = own = StackProcesses(home)
        self._server, self._reader = own.server, own.reader
        self._runner, self._gateway, self._supervisor = own.runner, own.gateway, own.supervisor

    def api(self) -> PrefectApi | None:
        """Return the server in use, if it is running. Starts nothing."""
        if url := self._external_url():
            return PrefectApi(url)
        return self._own_api(self._server) if self._server.alive else None

    @contextmanager
    def reading_blocks(self, *, create: bool = False) -> Iterator[PrefectApi | None]:
        """Yield a server to read the saved blocks from, or None if this home has never had one.

        While the stack is down, a server is started for the read alone. No flow can run on it.
        With `create`, that is so in a new home too.
        """
        if not self._external_url():
            self.refuse_a_clusters_registry()
        if self.api() or not (create or (self.home.root / "prefect/prefect.db").exists()):
            yield self.api()
            return
        self.home.create()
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
        """Whether the runner has ended, and is not about to be started again."""
        runner = self._runner
        is_coming_back = runner.wanted and self._supervisor.alive and not runner.failed_to_start
        return runner.recorded is not None and not (runner.alive or is_coming_back)

    def start(self, *, reconcile: bool = True) -> PrefectApi:
        """Start whatever is not running yet. `reconcile` is False for a caller that will."""
        self.home.create()
        with self._lock():
            self._stop_if_the_password_changed()
            cold = not self._runs_anything()
            is_early = False
            if cold and not (self._supervisor.alive or self._server.alive):
                self._note_services_stopped()  # The machine was switched off.
            if url := self._external_url():
                api = PrefectApi(url)
                self._server.give_up()
            else:
                self.refuse_a_clusters_registry()
                # The runner does its imports while the server does its own.
                if is_early := cold and not self._server.alive:
                    self._start_runner(self._start_server(self._server), cold)
                try:
                    api = self._ensure_server(self._server)
                except TransientError:
                    if is_early:
                        self._runner.forget()
                    raise
                self._server.want()
            if api.work_pool():  # Its workers run the flows.
                if is_early:
                    self._runner.forget()
                self._runner.give_up()
                self.refuse_the_wrong_registry()
                self._registry.database.prepare()
            else:
                self.refuse_a_clusters_registry()
                self._registry.database.migrate()
                self._ensure_runner(api, cold)
                if cold and reconcile and self._registry.records.counts().get(Status.PENDING):
                    api.start_run("reconcile", "after a crash", {})
            self._ensure_supervisor(api)
            return api

    def start_gateway(self, api: PrefectApi) -> str:
        """Start the gateway, unless it is running, and return its address."""
        with self._lock():
            self._ensure_gateway(api)
            self._ensure_supervisor(api)
            return str(self._gateway.url)

    def restart_dead(self) -> None:
        """Start again each process that has ended since the stack came up."""
        with self._lock():
            if not self.processes.dead():  # Another command has seen to it, or was `down`.
                return
            url = self._external_url()
            api = PrefectApi(url) if url else self._ensure_server(self._server)
            try:
                if self._gateway.wanted:
                    self._ensure_gateway(api)
            finally:  # A gateway that cannot start is no reason to have no runner.
                if api.work_pool():
                    self._runner.give_up()
                elif self._runner.wanted:
                    self._ensure_runner(api, cold=not self._runs_anything())

    def gateway_url(self) -> str | None:
        return self._gateway.url if self._gateway.alive else None

    def stop(self) -> int:
        """End every process of this home, and return how many there were."""
        if not self.home.stack.is_dir():
            return 0
        stopped = int(self._supervisor.alive)
        self._supervisor.stop(descendants=False)  # It may hold the lock, for a slow start.
        with self._lock():
            for process in self.processes.wanted():
                process.give_up()
            # If the registry cannot be reached, the next start resumes the deploys instead.
            with suppress(TransientError):
                if self._runner.recorded and not self._registry.facts.get("namespace"):
                    fail_open_work(self._registry)  # First, or the runner would call it cancelled.
            stopped += self._stop_processes()
            self._note_services_stopped()
            with suppress(TransientError):
                for service in LocalRuntime(self.home).services():
                    self._registry.services.note_unhealthy(service.id)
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
        api = self._start_server(server)
        with hosting.claiming(self.home):
            server.wait_for(api.is_healthy)
        return api

    def _start_server(self, server: BackgroundProcess) -> PrefectApi:
        self._reader.stop()  # Alive only if its command was killed.
        if not server.alive:
            logger.info("Starting the Prefect server in %s", self.home.root)
            with bind_loopback() if server is self._reader else server.listener() as listener:
                server.start(self._environment(f"{url_of(listener)}/api"), listener)
        return self._own_api(server)

    def _start_runner(self, api: PrefectApi, cold: bool) -> None:
        """Start the runner, which leaves the server alone until `_ensure_runner` lets it begin."""
        runner, arguments = self._runner, ["--cold"] if cold else []
        runner.stop()  # If it is alive, it serves another server.
        logger.info("Starting the runner")
        for name in ("begin", "ready"):
            runner.file(name).unlink(missing_ok=True)
            arguments += [f"--{name}-file", str(runner.file(name))]
        env = self._environment(api.url) | {_SETTINGS_VARIABLE: settings_digest()}
        runner.start(env, arguments=arguments)

    def _ensure_runner(self, api: PrefectApi, cold: bool) -> None:
        runner = self._runner
        if runner.variable("PREFECT_API_URL") != api.url:
            self._start_runner(api, cold)
        elif runner.variable(_SETTINGS_VARIABLE) != settings_digest():
            logger.warning(
                "The stack is running with other HF_* variables, or from another installation, "
                "than this command. `audition down` and `audition up` restart it with these."
            )
        runner.file("begin").touch()
        with hosting.claiming(self.home):
            runner.wait_for(runner.file("ready").exists)
        runner.want()

    def _ensure_gateway(self, api: PrefectApi) -> None:
        gateway = self._gateway
        gateway.want()  # First, so that `status` misses it even if it has never come up.
        if gateway.variable("PREFECT_API_URL") != api.url:
            gateway.stop()  # If it is alive, it uses another server.
            logger.info("Starting the gateway")
            with gateway.listener() as listener:
                gateway.start(self._environment(api.url), listener)
        gateway.wait_for(lambda: answers(f"{gateway.url}/health"))

    def _ensure_supervisor(self, api: PrefectApi) -> None:
        supervisor, external = self._supervisor, self._external_url() or ""
        if self.processes.wanted() and supervisor.variable("PREFECT_API_URL") != external:
            supervisor.stop(descendants=False)  # What it has started again goes on.
            # It finds the home's own server as a command does, since that one's port may change.
            supervisor.start(self._environment(api.url) | {"PREFECT_API_URL": external})

    def _note_services_stopped(self) -> None:
        LocalRuntime(self.home).note_stack_stopped()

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
