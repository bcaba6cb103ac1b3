"""Starts a local service as a fork of a process that has imported torch and transformers.

Those imports take longer than a small model takes to load, and forks share their memory. The fork
server has exactly a service's environment, and so none of the credentials that a flow run has.
"""

import contextlib
import json
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from audition.base import own_sockets
from audition.base.home import Home
from audition.base.processes import has_gpu, spawn

_SERVER = "audition.runtime.service_fork_server"
# For its answer, which waits for its imports.
_ANSWER_SECONDS = 60


def warm_up(home: Home, env: Mapping[str, str]) -> None:
    """Start the home's fork server, unless it has one. CUDA does not survive a fork."""
    if not has_gpu() and (listener := own_sockets.listen(_name(home))):
        with listener:
            home.stack.mkdir(exist_ok=True)
            spawn(_SERVER, log=home.stack / "service-forks.log", env=env, listener=listener)


def fork_service(
    home: Home, arguments: Sequence[str], log: Path, env: Mapping[str, str], listener: socket.socket
) -> int | None:
    """Return the new service's process id, or None if no fork server has this environment."""
    request = {"arguments": arguments, "log": str(log), "env": dict(env)}
    with (
        contextlib.suppress(OSError, ValueError),
        own_sockets.connect(_name(home), _ANSWER_SECONDS) as server,
    ):
        socket.send_fds(server, [b"."], [listener.fileno()])
        server.sendall(json.dumps(request).encode() + b"\n")
        pid = int(server.recv(32))
        server.sendall(b".")
        return pid
    return None


def _name(home: Home) -> str:
    """An upgrade changes the name, so that no service runs the code that it replaced."""
    return f"service forks of {home.root} by {__file__} of {Path(__file__).stat().st_mtime_ns}"
