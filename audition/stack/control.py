"""Starts, finds and stops a home's background processes."""

import hashlib
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote, urlsplit

from filelock import FileLock

from audition.errors import RefusedError, TransientError
from audition.home import OWNER_VARIABLE, Home
from audition.processes import LOOPBACK, Detached, bind_loopback, log_tail, marked, stop_all
from audition.records import Data, Status
from audition.registry import Registry, Ticket
from audition.stack.api import PrefectApi

logger = logging.getLogger(__name__)

START_SECONDS = 240


class StackInfo(Data):
    """Where the stack answers. The addresses are None once it is down."""

    home: str
    prefect_url: str | None = None
    prefect_api_url: str | None = None
    gateway_url: str | None = None
    stopped_processes: int = 0
    restored: list[str] = []  # noqa: RUF012 (pydantic copies defaults)
    not_restored: list[str] = []  # noqa: RUF012


class Stack:
    def __init__(self, home: Home, registry: Registry) -> None:
        self._home, self._registry = home, registry

    def api(self) -> PrefectApi | None:
        """The server in use, if it is running. Starts nothing."""
        server = self._recorded("server")
        url = self._external_url() or (f"{server.url}/api" if server and server.alive else None)
        return PrefectApi(url) if url else None

    def has_lost_its_runner(self) -> bool:
        return (runner := self._recorded("runner")) is not None and not runner.alive

    def start(self) -> PrefectApi:
        """Start whatever is not running yet."""
        self._home.create()
        with self._lock():
            cold = not self._runs_anything()
            if not self._external_url():
                self._refuse_a_clusters_registry()
            api = self.api() or self._start_server()
            if (server := self._recorded("server")) and not self._external_url():
                self._await("server", server, api.is_healthy)
            # With a work pool, the flows are some worker's to run.
            if (api.deployment("deploy") or {}).get("work_pool_name"):
                self.refuse_the_wrong_registry()
                self._registry.database.prepare()
            else:
                self._refuse_a_clusters_registry()
                self._registry.database.migrate()
                if cold:
                    self._fail_pending()
                self._ensure_runner(api, cold)
            return api

    def stop(self) -> int:
        """End every process of this home. The server goes last, so that runs can report."""
        if not self._home.stack.is_dir():
            return 0
        stopped = set()
        with self._lock():
            server = self._recorded("server")
            last = server.process() if server else None
            # If the registry cannot be reached, the next start fails them instead.
            with suppress(TransientError):
                if self._recorded("runner") and not self._registry.facts.get("namespace"):
                    self._fail_pending()  # First, or the runner would report them as cancelled.
            while processes := marked(OWNER_VARIABLE, str(self._home.root)):
                group = [process for process in processes if process != last] or processes
                stop_all(group)
                stopped |= {process.pid for process in group}
        return len(stopped)

    def _refuse_a_clusters_registry(self) -> None:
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
        processes = marked(OWNER_VARIABLE, str(self._home.root))
        return any("PREFECT__FLOW_RUN_ID" in process.info["environ"] for process in processes)

    def _start_server(self) -> PrefectApi:
        logger.info("Starting the Prefect server in %s", self._home.root)
        earlier = self._recorded("server")
        # The same port as last time, if it is free, so that bookmarks keep working.
        port = urlsplit(earlier.url or "").port if earlier else None
        with bind_loopback(port or 0) as listener:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            Detached.start(
                "audition.stack.server",
                record=self._home.stack / "server.json",
                log=self._home.stack / "server.log",
                env=self._environment(f"{url}/api"),
                listener=listener,
            )
        return PrefectApi(f"{url}/api")

    def _ensure_runner(self, api: PrefectApi, cold: bool) -> None:
        folder = self._home.stack
        ready, settings = folder / "runner.ready", folder / "runner.settings"
        wanted = f"{api.url}\n{_settings_digest()}"
        runner = self._recorded("runner")
        started_with = settings.read_text() if settings.exists() else ""
        if runner and runner.alive and not started_with.startswith(f"{api.url}\n"):
            runner.stop()  # It serves another server.
        if not (runner and runner.alive):
            logger.info("Starting the runner")
            ready.unlink(missing_ok=True)
            settings.write_text(wanted)
            runner = Detached.start(
                "audition.stack.runner",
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
                log = self._home.stack / f"{name}.log"
                raise TransientError(
                    "stack_failed",
                    f"The Prefect {name} did not start. Its log ends:\n{log_tail(log, 5)}",
                    f"Read {log}, mend the cause, and run `audition up`.",
                )
            time.sleep(0.1)

    def _fail_pending(self) -> None:
        """For when no run is left, or is about to be."""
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
        inherited = dict(os.environ)
        if not self._external_url():
            # The user's own Prefect settings and profiles are not meant for this server.
            inherited = {k: v for k, v in inherited.items() if not k.startswith("PREFECT_")}
        folder, origin = self._home.root / "prefect", api_url.removesuffix("/api")
        no_proxy = ",".join(
            filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK))
        )
        database = self._registry.database.url
        if database.get_backend_name() == "sqlite":  # The runner has another working directory.
            database = database.set(database=os.path.abspath(database.database or ""))  # noqa: PTH100
        return {
            **inherited,
            **self._home.environment,
            "AUDITION_DATABASE_URL": database.render_as_string(hide_password=False),
            "NO_PROXY": no_proxy,
            "no_proxy": no_proxy,
            "PREFECT_API_URL": api_url,
            "PREFECT_HOME": str(folder),
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "PREFECT_LOGGING_COLORS": "false",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": origin,
            # In memory, the lease of a run that died with the server would never expire.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
                "prefect.server.concurrency.lease_storage.filesystem"
            ),
            "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "2",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        }

    def _external_url(self) -> str | None:
        """PREFECT_API_URL, unless it only points at this home's own server."""
        url, server = os.environ.get("PREFECT_API_URL", "").rstrip("/"), self._recorded("server")
        own = server and url.replace("//localhost:", f"//{LOOPBACK}:") == f"{server.url}/api"
        return None if own else url or None

    def _recorded(self, name: str) -> Detached | None:
        return Detached.recorded(self._home.stack / f"{name}.json")

    def _lock(self) -> FileLock:
        return FileLock(self._home.stack / "lock")


def _settings_digest() -> str:
    """What the runner inherits once, and a later command may want otherwise."""
    hub = [
        os.environ.get(name) for name in ("HF_ENDPOINT", "HF_TOKEN", "HF_HOME", "HF_HUB_OFFLINE")
    ]
    return hashlib.sha256(repr((hub, sys.prefix)).encode()).hexdigest()
