"""The names that identify this process in claims and in the journal."""

import os
import socket
from functools import cache, lru_cache

from qctl.format import checks


def owner_name() -> str:
    """HOST:PID, the default owner of claims. It is cached by pid, because a fork changes it."""
    return _owner_for_pid(os.getpid())


@lru_cache(maxsize=1)
def _owner_for_pid(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


@cache
def operator_name() -> bytes:
    """USER@HOST, which the journal records for an operator's command."""
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return checks.truncate_utf8(f"{user}@{socket.gethostname()}", checks.MAX_NAME_BYTES)
