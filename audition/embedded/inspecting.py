"""Inspects a repo for a command, in a fork of the process that flow runs are forked from.

That process has imported torch and transformers, which takes far longer than the inspection.
"""

import multiprocessing
import socket
import threading
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from audition.base import own_sockets
from audition.base.home import Home
from audition.checkpoint.checking.inspection import Inspection, inspect
from audition.checkpoint.reading.snapshot import Snapshot
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Role
from audition.embedded.environment import settings_digest
from audition.submission.location import is_stored

_ANSWER_SECONDS = 30


class _Request(BaseModel):
    snapshot: Snapshot
    role: Role
    profile: str
    endpoint: str | None
    token: str | Literal[False] | None


def inspected_by_runner(
    home: Home, snapshot: Snapshot, role: Role, profile: str, access: HubAccess
) -> Inspection | None:
    """Return the inspection, or None if the caller must make it, and meet any error itself."""
    snapshots = filter(None, (snapshot, snapshot.base))
    if any(is_stored(each.location) for each in snapshots):  # Only the caller has the bucket.
        return None
    request = _Request(
        snapshot=snapshot, role=role, profile=profile, endpoint=access.endpoint, token=access.token
    )
    with suppress(OSError, ValueError), own_sockets.connect(_name(home), _ANSWER_SECONDS) as runner:
        runner.sendall(request.model_dump_json().encode() + b"\n")
        with runner.makefile("rb") as answer:
            return Inspection.model_validate_json(answer.read())
    return None


def inspect_for_commands(home: Home) -> None:
    """Answer `inspected_by_runner`, for as long as this process lives."""

    def serve(listener: socket.socket) -> None:
        for caller in own_sockets.callers(listener):
            with suppress(OSError, EOFError):
                forks.Process(target=_answer, args=(caller,)).start()

    forks = multiprocessing.get_context("forkserver")
    if listener := own_sockets.listen(_name(home)):
        threading.Thread(target=serve, args=(listener,), name="inspections", daemon=True).start()


def _answer(caller: socket.socket) -> None:
    with suppress(Exception), caller, caller.makefile("rb") as lines:
        asked = _Request.model_validate_json(lines.readline())
        access = HubAccess(asked.endpoint, asked.token)
        found = inspect(asked.snapshot, asked.role, asked.profile, access)
        caller.sendall(found.model_dump_json().encode())


def _name(home: Home) -> str:
    """A command with another installation, or other settings for the Hub, finds no runner."""
    return f"inspections of {home.root} with {settings_digest()}"
