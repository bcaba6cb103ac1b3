"""Forks local services on request: `python -m audition.runtime.service_fork_server --fd N`."""

import contextlib
import json
import os
import runpy
import signal
import socket
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import psutil

from audition.base import own_sockets
from audition.base.processes import lasting_objects

# It ends after this long with no request and no service.
IDLE_SECONDS = 1800

# torch sets it in any process that imports it, so a caller may have it or not.
_IGNORED = {"TORCHINDUCTOR_CACHE_DIR": ""}
_PRELOADED = (
    "audition.serving.__main__",
    "audition.serving.models",
    "audition.checkpoint.quantizing.unpacking",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.modeling_llama",
)


def _serve(listener: socket.socket) -> None:
    """Fork a service for each caller, until one has another environment or all is quiet."""
    env = psutil.Process().environ()  # As it was given: Python and its imports add to it.
    with lasting_objects():
        for module in _PRELOADED:
            import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the services.
    listener.settimeout(IDLE_SECONDS)
    while True:
        try:
            for caller in own_sockets.callers(listener):
                with contextlib.suppress(ConnectionError, ValueError):  # It has given up.
                    (descriptor,) = socket.recv_fds(caller, 1, 1)[1]
                    with socket.socket(fileno=descriptor) as port, caller.makefile() as lines:
                        request = json.loads(lines.readline())
                        if request["env"] | _IGNORED != env | _IGNORED:
                            return
                        if not os.fork():
                            listener.close()
                            _become_service(request, caller, port)
        except TimeoutError:
            if not psutil.Process().children():
                return


def _become_service(request: Any, caller: socket.socket, port: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        log = Path(request["log"])
        os.chdir(log.parent)
        with log.open("ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        Path("/proc/self/comm").write_text(log.parent.parent.name[:15])  # For `ps` and `top`.
        caller.sendall(str(os.getpid()).encode())
        if caller.recv(1):  # Otherwise it has stopped waiting, and starts a service of its own.
            os.close(caller.detach())
            sys.argv = ["audition.serving", *request["arguments"], "--fd", str(port.detach())]
            del sys.modules["audition.serving.__main__"]
            runpy.run_module("audition.serving", run_name="__main__")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[-1])))
