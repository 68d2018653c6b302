"""The names under which this process holds claims and gives commands."""

import os
import socket

from qctl.format import checks


def owner() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def operator() -> bytes:
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return checks.reason(f"{user}@{socket.gethostname()}", checks.NAME_BYTES)
