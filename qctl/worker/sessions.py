"""Finds and signals the processes of a session.

A process leaves its group easily, as timeout(1) and a shell's job control do, but its session only
by setsid. No system call lists a session, so its members are searched for.

The lifeline's watcher runs this file's text, so it imports nothing of qctl.
"""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cache

MARKER = "QCTL_LIFELINE"  # a variable that tells a process apart before its pid is known

_HAS_PROC = os.path.exists("/proc/self/stat")
_FEW = 256  # so many pids are quicker to ask one by one than all are to list
_ROUNDS = 4


def groups(sessions: Container[int], after: int = 0) -> dict[int, str]:
    """The process groups that are alive in these sessions, each with the name of a program in it.

    With `after`, the caller knows that all were started later than that pid, and only moments ago.
    """
    if not _HAS_PROC:
        return _groups_by_ps(sessions)
    found: dict[int, str] = {}
    for _ in range(_ROUNDS):  # a process may fork and exit during the search
        last = _last_pid()
        if 0 < after == last:
            break
        is_few = 0 < after < last < after + _FEW
        for pid in range(after + 1, last + 1) if is_few else _pids():
            try:
                if os.getsid(pid) in sessions and (name := _name_if_alive(pid)):
                    found[os.getpgid(pid)] = name
            except (ProcessLookupError, PermissionError, FileNotFoundError):
                pass
        if not (after := last):
            break
    return found


def send(found: Iterable[int], *numbers: int) -> None:
    for group in found:
        with suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.killpg(group, number)


def kill(sessions: Container[int]) -> None:
    for _ in range(50):
        if not (found := groups(sessions)):
            return
        send(found, signal.SIGKILL)
        time.sleep(0.005)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


@cache
def _last_pid_file() -> int | None:
    try:
        return os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
    except OSError:
        return None


def _last_pid() -> int:
    """The pid that was given out last, or 0 where the kernel does not tell."""
    descriptor = _last_pid_file()
    return 0 if descriptor is None else int(os.pread(descriptor, 32, 0))


def _name_if_alive(pid: int) -> str:
    """A zombie is not, unless it still has threads. A container may have nobody to reap it."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        head, _, rest = file.read(1024).rpartition(b") ")
    fields = rest.split()
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return ""
    return head.partition(b"(")[2].decode(errors="replace") or "?"


def _groups_by_ps(sessions: Container[int]) -> dict[int, str]:
    command = ["ps", "-A", "-o", "pid=", "-o", "pgid=", "-o", "stat=", "-o", "comm="]
    found = {}
    for line in subprocess.run(command, capture_output=True).stdout.splitlines():
        with suppress(ProcessLookupError, PermissionError, ValueError):
            pid, group, state, name = line.split(None, 3)
            if not state.startswith(b"Z") and os.getsid(int(pid)) in sessions:
                found[int(group)] = name.decode(errors="replace")
    return found


def _marked(markers: set[bytes]) -> set[int]:
    found = set()
    for pid in _pids() if _HAS_PROC else ():
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            if markers & set(file.read().split(b"\0")):
                found.add(os.getsid(pid))
    return found


def clear_up(table: int, owner: str, folder: str) -> None:
    """The watcher's work, once its owner has died. lifeline.py describes the table."""
    entries = memoryview(os.pread(table, os.fstat(table).st_size, 0)).cast("i")
    kill({entry for entry in entries if entry > 0})
    if markers := {f"{MARKER}={owner}.{-entry}".encode() for entry in entries if entry < 0}:
        for _ in range(5):  # the variable shows only once the exec is through
            kill(_marked(markers))
            time.sleep(0.05)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
