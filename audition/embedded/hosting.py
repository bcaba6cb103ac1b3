"""Keeps a home's stack on one machine, where several machines share the home's folder.

Another machine cannot see the stack's processes, and a second Prefect server would corrupt the
SQLite file. So the stack keeps writing its host's name and the time, and that claim lapses soon
after it stops. Nothing has to be unlocked when a machine dies or a home is moved.
"""

import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from audition.base.errors import RefusedError
from audition.base.home import OWNER_VARIABLE, Home
from audition.base.processes import Detached, marked

RENEW_SECONDS = 10
# NFS may show another machine a file as it was a minute ago.
LAPSE_SECONDS = 120


class HostClaim(BaseModel):
    host: str
    renewed: float


def refuse_another_hosts(home: Home) -> None:
    """Refuse a home whose stack is running on another machine."""
    if claim := _another_hosts_claim(home):
        left = math.ceil(claim.renewed + LAPSE_SECONDS - time.time())
        raise RefusedError(
            "stack_elsewhere",
            f"The stack of {home.root} is running on {claim.host}, and this is "
            f"{socket.gethostname()}.",
            f"Run this on {claim.host}, or `audition down` there. If that machine has died, or "
            f"this home is a copy, try again in {left} s.",
        )


def release(home: Home) -> None:
    _file(home).unlink(missing_ok=True)


@contextmanager
def claiming(home: Home) -> Iterator[None]:
    """Hold the claim for a process that is starting, until it can renew it itself."""
    done = threading.Event()
    _renew(home)
    thread = _repeat(lambda: _renew(home), done)
    try:
        yield
    finally:
        done.set()
        thread.join()


def keep_claim(name: str) -> None:
    """Renew the claim for as long as this process, the stack's server or runner, lives."""
    home = Home.locate()
    _repeat(lambda: renew_or_yield(home, name), threading.Event())


def renew_or_yield(home: Home, name: str) -> None:
    """Renew the claim, unless another machine has started the stack while this one was frozen."""
    noted = _noted(home, name)
    if not (noted and noted.pid != os.getpid() and _another_hosts_claim(home)):
        _renew(home)
        return
    # Killed and not asked: a run that cleaned up would take away the other stack's work.
    for process in (*marked(OWNER_VARIABLE, str(home.root)), psutil.Process()):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _another_hosts_claim(home: Home) -> HostClaim | None:
    try:
        claim = HostClaim.model_validate_json(_file(home).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None
    if claim.host == socket.gethostname() or abs(time.time() - claim.renewed) > LAPSE_SECONDS:
        return None
    # A laptop's name changes with its network, while its processes go on.
    noted = (_noted(home, name) for name in ("server", "runner"))
    return None if any(each and each.alive for each in noted) else claim


def _renew(home: Home) -> None:
    claim = HostClaim(host=socket.gethostname(), renewed=time.time())
    draft = home.stack / f"host.{uuid.uuid4().hex}.draft"
    try:
        with suppress(OSError):  # The disk is full, or the home is gone. Others will say so.
            draft.write_text(claim.model_dump_json())
            draft.replace(_file(home))
    finally:
        draft.unlink(missing_ok=True)


def _repeat(action: Callable[[], None], done: threading.Event) -> threading.Thread:
    def loop() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(OSError):  # A shared file system can be away for a while.
                action()

    thread = threading.Thread(target=loop, name="host-claim", daemon=True)
    thread.start()
    return thread


def _noted(home: Home, name: str) -> Detached | None:
    return Detached.recorded(home.stack / f"{name}.json")


def _file(home: Home) -> Path:
    return home.stack / "host"
