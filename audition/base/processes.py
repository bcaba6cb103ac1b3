"""Background processes that outlive their starter, and the loopback sockets that they serve."""

import contextlib
import ctypes
import gc
import json
import os
import resource
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import tenacity

from audition.base.polling import wait_until

LOOPBACK = "127.0.0.1"
# A forked flow run is named this, followed by the end of its id. `ps` shows it no other way.
FORK_NAME = "flow-"


@dataclass(frozen=True)
class Detached:
    """A process, known by id and start time: the system hands a dead one's id to another."""

    pid: int
    started: float
    url: str | None = None

    @classmethod
    def start(
        cls,
        module: str,
        arguments: Sequence[str] = (),
        *,
        record: Path,
        log: Path,
        env: Mapping[str, str],
        listener: socket.socket | None = None,
    ) -> "Detached":
        """Run `python -m module` in a session of its own, and note it in the file `record`."""
        pid = spawn(module, arguments, log=log, env=env, listener=listener)
        return cls.note(pid, record, listener)

    @classmethod
    def note(cls, pid: int, record: Path, listener: socket.socket | None) -> "Detached":
        """Note a process that has just been started in the file `record`."""
        started = 0.0
        with contextlib.suppress(psutil.NoSuchProcess):  # It may have failed already.
            started = _started(psutil.Process(pid))
        detached = cls(pid, started, url_of(listener) if listener else None)
        draft = record.with_suffix(".draft")
        try:
            draft.write_text(json.dumps(asdict(detached)))
            draft.replace(record)
        except OSError:  # The disk is full. With no record of it, it would be started twice.
            if process := detached.process():
                process.kill()
            raise
        return detached

    @classmethod
    def recorded(cls, record: Path) -> "Detached | None":
        try:
            return cls(**json.loads(record.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def process(self) -> psutil.Process | None:
        """Return the process, if it is still this one and still running."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_started(process) - self.started) < 0.005 and _running(process):
                return process
        return None

    @property
    def alive(self) -> bool:
        return self.process() is not None

    def environment(self) -> dict[str, str]:
        """Return the variables that it was started with, or none once it has ended."""
        with contextlib.suppress(psutil.Error):
            if process := self.process():
                return process.environ()
        return {}

    @property
    def port(self) -> int | None:
        return urlsplit(self.url or "").port

    def stop(self, *, descendants: bool = True) -> None:
        if not (process := self.process()):
            return
        if descendants:
            stop_tree(self.pid)
        else:
            stop_all([process])


def spawn(
    module: str,
    arguments: Sequence[str] = (),
    *,
    log: Path,
    env: Mapping[str, str],
    listener: socket.socket | None = None,
) -> int:
    """Run `python -m module` in a session of its own, and return its id.

    A listener is inherited as `--fd N`. Binding it beforehand means that the address is known at
    once and that nobody can take it while the child is importing.
    """
    # -P keeps the working directory off sys.path.
    command = [sys.executable, "-P", "-m", module, *arguments]
    descriptors = [listener.fileno()] if listener else []
    if listener:
        command += ["--fd", str(listener.fileno())]
    with log.open("ab") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=log.parent,
            env=env,
            pass_fds=descriptors,
            start_new_session=True,
        )
    # A long-lived starter, such as a notebook, would otherwise collect zombies.
    threading.Thread(target=child.wait, daemon=True).start()
    return child.pid


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """Keep the garbage collector away from a large import or read, which it would slow down."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def is_in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def has_gpu() -> bool:
    """Whether this machine has a GPU. Asking torch would be slow, and would wake CUDA."""
    return any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg", "kfd"))


def has_nvidia_card(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    """Whether an NVIDIA card is plugged in. Unlike `has_gpu`, this needs no driver."""
    with contextlib.suppress(OSError):
        for device in bus.iterdir():
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith("0x10de") and kind.startswith("0x03"):  # A display controller.
                return True
    return False


def release_freed_memory() -> None:
    """Return freed memory to the system. glibc would keep what lies between live objects."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def bind_loopback(*preferred_ports: int) -> socket.socket:
    """Listen on loopback: on the first of the preferred ports that is free, else on any."""
    # A process that was killed a moment ago may not have let go of it yet.
    patiently = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(10),
        wait=tenacity.wait_fixed(0.2),
        retry_error_callback=lambda _: None,
    )
    bound = (patiently(socket.create_server, (LOOPBACK, port)) for port in preferred_ports)
    listener = next(filter(None, bound), None) or socket.create_server((LOOPBACK, 0))
    # asyncio does not set it on a socket made this way, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_many_open_files() -> None:
    """Raise this process's limit on open files as far as it may. The usual one is 1,024."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):  # macOS names a limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def url_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


def marked(variable: str, value: str) -> list[psutil.Process]:
    """Find the other processes whose environment has this mark, which descendants inherit."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(variable) == value and process.pid != os.getpid()
    ]


def flow_run_of(process: psutil.Process) -> str | None:
    """If the process is a flow run, return the last 8 characters of the run's id."""
    with contextlib.suppress(psutil.Error):
        name = process.name()
        if name.startswith(FORK_NAME):
            return name[-8:]
        return process.environ().get("PREFECT__FLOW_RUN_ID", "")[-8:] or None
    return None


def stop_all(processes: Iterable[psutil.Process], grace: float = 8.0) -> None:
    """Ask the processes to end, and kill those that have not within `grace` seconds."""
    group = list(processes)
    for signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in filter(_running, group):
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(process)
        # Not psutil.wait_procs, which waits out the grace for a zombie that nobody reaps.
        wait_until(lambda: not any(map(_running, group)), every=0.02, seconds=grace)


def stop_tree(pid: int) -> None:
    """End a process and its descendants."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        stop_all([root, *root.children(recursive=True)])


def stop_descendants() -> None:
    stop_all(psutil.Process().children(recursive=True))


def log_tail(log: Path, lines: int = 12) -> str:
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    return ""


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _started(process: psutil.Process) -> float:
    # Counted from boot on Linux, where the wall-clock start time shifts when the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0.0)
