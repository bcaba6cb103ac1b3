"""Runs services on this machine. Each is a detached process with a folder for its files."""

import contextlib
import json
import os
import socket
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import psutil
from filelock import FileLock
from pydantic import TypeAdapter

from audition.base.errors import Failure, TransientError
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.naming import Purpose, ServiceId
from audition.base.processes import Detached, bind_loopback, log_tail, marked, stop_all, url_of
from audition.runtime import service_forks
from audition.runtime.protocol import HeadStart, ListedService, ServiceFault, not_started
from audition.serving.spec import ServiceSpec
from audition.storage.folder import remove_folder
from audition.storage.node_cache import CacheSpec

# How long a thread of torch's spins for its next piece of work before it sleeps. This spans the
# gaps within a forward pass. OpenMP's own 300,000 makes a reply crawl on a machine that is busy.
_SPIN_COUNT = 3000
# Below Kubernetes' node ports, and those that a system hands out to connections.
_PORTS = range(20_000, 30_000)


class LocalRuntime:
    def __init__(
        self,
        home: Home,
        threads: int | None = None,
        store_keys: Callable[[], Mapping[str, str]] = dict,
        node_cache: CacheSpec | None = None,
    ) -> None:
        """`store_keys` gives the variables with which a service can read the store."""
        self._home, self._root = home, home.services
        self._threads, self._store_keys, self._node_cache = threads, store_keys, node_cache

    def render(self, spec: ServiceSpec) -> dict[str, Any]:
        return spec.model_dump(mode="json")

    def head_start(self, plan: HeadStart) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def create(self, spec: ServiceSpec) -> str:
        spec = spec.model_copy(update={"node_cache": self._node_cache})
        folder = self._folder(spec.id)
        self.delete(replace(spec.id, epoch=spec.id.epoch - 1))
        with self._lock():
            process = _living(folder) or self._start(spec, folder)
        assert process.url
        return process.url

    def warm_up(self) -> None:
        """Start the imports that a service needs, so that the next one starts at once."""
        service_forks.warm_up(self._home, self._environment())

    def trouble(self, service: ServiceId) -> ServiceFault | None:
        folder = self._folder(service)
        if _living(folder):
            return None
        if not folder.exists():  # As in a home that was restored from a backup.
            return not_started()
        with contextlib.suppress(FileNotFoundError, ValueError):
            return ServiceFault(
                TypeAdapter(Failure).validate_json((folder / "error.json").read_bytes())
            )
        error = TransientError(
            "service_died",
            f"The service {service.name} ended without saying why, as one does when "
            "the machine runs out of memory.",
            "Compare the free memory with the estimate of `audition check`, then redeploy.",
        )
        return ServiceFault(error.failure)

    def recent_log(self, service: ServiceId) -> str:
        return log_tail(self._folder(service) / "service.log")

    def services(self) -> list[ListedService]:
        listed = []
        for folder in self._root.glob("*/[0-9]*-*"):
            # It may be half made, or half removed.
            with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
                epoch, _, purpose = folder.name.partition("-")
                service = ServiceId(folder.parent.name, int(epoch), cast("Purpose", purpose))
                installation = json.loads((folder / "spec.json").read_bytes())["installation"]
                created = datetime.fromtimestamp(folder.stat().st_mtime, UTC)
                listed.append(ListedService(service, installation, created))
        return listed

    def process_of(self, service: ServiceId) -> Detached | None:
        """Return the service's process, if it is running."""
        return _living(self._folder(service))

    def restart(self, service: ServiceId, env: Mapping[str, str]) -> bool:
        """Start a killed service again at its address, with the environment that it had.

        Returns False, and does nothing, if it was removed, said why it ended, or has lost its port.
        """
        folder = self._folder(service)
        with self._lock():
            last = Detached.recorded(folder / "process.json")
            if not (last and last.port) or last.alive or (folder / "error.json").exists():
                return False
            stop_all(self._working_in(folder))
            with bind_loopback(last.port) as listener:
                if url_of(listener) != last.url:
                    return False
                self._launch(folder, env, listener)
        return True

    def note_stack_stopped(self) -> None:
        """Record that the dead services ended with the stack, so that none is said to crash."""
        error = TransientError(
            "stack_stopped",
            "Its service was stopped with the stack, by `audition down` or with the machine.",
            "Run `audition up`.",
        )
        for service in (each.id for each in self.services() if not self.process_of(each.id)):
            file = self._folder(service) / "error.json"
            with contextlib.suppress(OSError), file.open("xb") as new:  # It may have said why.
                new.write(TypeAdapter(Failure).dump_json(error.failure))

    def delete(self, service: ServiceId) -> bool:
        with self._lock():
            doomed = [
                folder
                for folder in (self._root / service.name).glob(f"[0-9]*-{service.purpose}")
                if int(folder.name.partition("-")[0]) <= service.epoch
            ]
            for folder in doomed:
                if process := _living(folder):
                    process.stop()
                else:  # It may have left children, or its starter died before making the record.
                    stop_all(self._working_in(folder))
                remove_folder(folder)
            with contextlib.suppress(OSError):  # Not empty: a later epoch is in there.
                (self._root / service.name).rmdir()
        return bool(doomed)

    def _working_in(self, folder: Path) -> list[psutil.Process]:
        ours = marked(OWNER_VARIABLE, str(self._home.root))
        return [each for each in ours if each.as_dict(["cwd"])["cwd"] == str(folder)]

    def _start(self, spec: ServiceSpec, folder: Path) -> Detached:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "error.json").unlink(missing_ok=True)
        (folder / "spec.json").write_text(spec.model_dump_json(indent=2), encoding="utf-8")
        stop_all(self._working_in(folder))  # Its starter died before making the record.
        with bind_loopback(_port_of(spec)) as listener:
            return self._launch(folder, self._environment(), listener)

    def _launch(self, folder: Path, env: Mapping[str, str], listener: socket.socket) -> Detached:
        arguments = [str(folder / "spec.json"), "--error-file", str(folder / "error.json")]
        if not env.get("OMP_NUM_THREADS"):  # It takes every core.
            arguments += ["--cores-lock", str(self._home.root / "cores.lock")]
        record, log = folder / "process.json", folder / "service.log"
        if pid := service_forks.fork_service(self._home, arguments, log, env, listener):
            return Detached.note(pid, record, listener)
        return Detached.start(
            "audition.serving", arguments, record=record, log=log, env=env, listener=listener
        )

    def _environment(self) -> dict[str, str]:
        """Return this process's variables, less the credentials that a service has no use for."""
        withheld = ("PREFECT_", "AUDITION_DATABASE_URL", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
        env = {name: value for name, value in os.environ.items() if not name.startswith(withheld)}
        threads = {"OMP_NUM_THREADS": str(self._threads)} if self._threads else {}
        return {
            "GOMP_SPINCOUNT": str(_SPIN_COUNT),
            **env,
            **threads,
            **self._store_keys(),
            **self._home.environment,
            "HF_HUB_OFFLINE": "1",
            "TQDM_DISABLE": "1",
        }

    def _folder(self, service: ServiceId) -> Path:
        return self._root / service.name / f"{service.epoch}-{service.purpose}"

    def _lock(self) -> FileLock:
        self._root.mkdir(parents=True, exist_ok=True)
        return FileLock(self._root.with_suffix(".lock"))


def _port_of(spec: ServiceSpec) -> int:
    """Return the port that the service has each time, so that its endpoints last."""
    return _PORTS[zlib.crc32(f"{spec.installation} {spec.id.name}".encode()) % len(_PORTS)]


def _living(folder: Path) -> Detached | None:
    process = Detached.recorded(folder / "process.json")
    return process if process and process.alive else None
