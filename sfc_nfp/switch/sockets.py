"""Connects to the Unix sockets in a switch's folder."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path


def connect(path: Path, timeout: float) -> socket.socket:
    """By way of a descriptor, since a socket's address is too short for a deep folder."""
    descriptor = os.open(path, os.O_PATH)
    try:
        with ExitStack() as undo:
            connection = undo.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(timeout)
            connection.connect(f"/proc/self/fd/{descriptor}")
            undo.pop_all()
    finally:
        os.close(descriptor)
    return connection


def listens(path: Path) -> bool:
    """The file appears a moment before its owner listens, and may outlast it."""
    try:
        connect(path, timeout=1).close()
    except OSError:
        return False
    return True
