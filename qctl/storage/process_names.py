"""The names under which this process holds claims and gives commands."""

import os
import socket
from functools import cache, lru_cache

from qctl.format import checks


def owner() -> str:
    return _owner(os.getpid())


@lru_cache(maxsize=1)
def _owner(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


@cache
def operator() -> bytes:
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return checks.cut(f"{user}@{socket.gethostname()}", checks.NAME_BYTES)
