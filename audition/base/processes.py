"""Background processes that outlive their starter, and the loopback sockets that they serve."""

import contextlib
import ctypes
import gc
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
# With the end of its id, the name of a flow run that was forked: `ps` shows it no other way.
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
        """Run `python -m module` in a session of its own, and note it in the file `record`.

        A listener is inherited as `--fd N`. Binding it here means that the address is known at
        once and that nobody can take the port while the child is importing.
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
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}" if listener else None
        detached = cls(child.pid, _started(psutil.Process(child.pid)), url)
        # A long-lived starter, such as a notebook, would otherwise collect zombies.
        threading.Thread(target=child.wait, daemon=True).start()
        draft = record.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(detached)))
        draft.replace(record)
        return detached

    @classmethod
    def recorded(cls, record: Path) -> "Detached | None":
        try:
            return cls(**json.loads(record.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def process(self) -> psutil.Process | None:
        """The process, if it is still this one and still running."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_started(process) - self.started) < 0.005 and _running(process):
                return process
        return None

    @property
    def alive(self) -> bool:
        return self.process() is not None

    def stop(self) -> None:
        """End the process and its descendants."""
        if process := self.process():
            with contextlib.suppress(psutil.NoSuchProcess):
                stop_all([process, *process.children(recursive=True)])


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """For a large import or read, much of whose time would go to seeking garbage in it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def has_gpu() -> bool:
    """Told without torch, which is slow to import, and whose asking wakes CUDA."""
    return any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg", "kfd"))


def release_freed_memory() -> None:
    """glibc keeps what was freed between live objects, until it is asked to give that back."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def bind_loopback(preferred_port: int = 0) -> socket.socket:
    """A socket on loopback: on the preferred port if that is free, else on any."""
    # A process that was killed a moment ago may not have let go of it yet.
    for port in [preferred_port] * 10 + [0]:
        try:
            listener = socket.create_server((LOOPBACK, port))
            break
        except OSError:
            if not port:
                raise
            time.sleep(0.2)
    # asyncio does not set it on a socket made this way, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def marked(variable: str, value: str) -> list[psutil.Process]:
    """The other processes whose environment has this mark, which descendants inherit."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(variable) == value and process.pid != os.getpid()
    ]


def flow_run_of(process: psutil.Process) -> str | None:
    """The last 8 characters of the id of the flow run that it is, if it is one."""
    with contextlib.suppress(psutil.Error):
        if (name := process.name()).startswith(FORK_NAME):
            return name[-8:]
        return process.environ().get("PREFECT__FLOW_RUN_ID", "")[-8:] or None
    return None


def stop_all(processes: Iterable[psutil.Process], grace: float = 8.0) -> None:
    """Ask the processes to end, and kill those that have not within `grace` seconds."""
    remaining = list(processes)
    for signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in remaining:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(process)
        deadline = time.monotonic() + grace
        while (remaining := list(filter(_running, remaining))) and time.monotonic() < deadline:
            time.sleep(0.02)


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
