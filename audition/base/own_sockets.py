"""Sockets by which one user's processes find each other on a Linux machine.

They have names and no files, so a name is free again as soon as its process ends.
"""

import hashlib
import os
import socket
import struct
import sys
from collections.abc import Iterator


def listen(name: str) -> socket.socket | None:
    """Take the name. Returns None if it is taken, or if this is not Linux."""
    if sys.platform != "linux":
        return None
    try:
        return socket.create_server(_address(name), family=socket.AF_UNIX)
    except OSError:
        return None


def connect(name: str, timeout: float) -> socket.socket:
    """Connect to the process that has the name. Raises OSError unless it is this user's."""
    if sys.platform != "linux":
        raise ConnectionRefusedError(name)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(_address(name))
        if not _is_own(connection):
            raise PermissionError(name)
    except OSError:
        connection.close()
        raise
    return connection


def callers(listener: socket.socket) -> Iterator[socket.socket]:
    """Yield this user's connections. Each is closed when the next is asked for."""
    while True:
        with listener.accept()[0] as connection:
            if _is_own(connection):
                yield connection


def _address(name: str) -> str:
    return f"\0audition-{hashlib.sha256(os.fsencode(name)).hexdigest()}"


def _is_own(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())
