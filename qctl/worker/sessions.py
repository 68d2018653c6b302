"""Finds and signals the processes of a Unix session.

A job is tracked by its session, not by its process group. A process leaves its group easily, as
under timeout(1) or a shell's job control, but leaves its session only by calling setsid. No system
call lists a session's members, so this module searches for them.

The watcher process of orphan_killer.py runs the text of this file, so it must not import qctl.
"""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cache

# An environment variable by which the watcher can find a process whose pid was never recorded.
MARKER_VARIABLE = "QCTL_LIFELINE"

_HAS_PROC = os.path.exists("/proc/self/stat")
_MAX_PIDS_TO_PROBE = 256  # up to this many pids, trying each is quicker than listing /proc
_SEARCH_ROUNDS = 4
_KILL_ROUNDS = 50
_MARKER_SEARCH_ROUNDS = 5
# Positions among the fields of /proc/PID/stat that follow the program's name.
_STAT_STATE = 0
_STAT_THREAD_COUNT = 17


def live_groups(sessions: Container[int], after_pid: int = 0) -> dict[int, str]:
    """Return the live process groups of the sessions, each with the name of one of its programs.

    Pass `after_pid` only if every process of the sessions was started after that pid, and only
    moments ago. The search can then skip all older pids.
    """
    if not _HAS_PROC:
        return _groups_from_ps(sessions)
    found: dict[int, str] = {}
    # A process may fork and exit during the search, so each round covers the pids that are new.
    for _ in range(_SEARCH_ROUNDS):
        last_pid = _last_pid()
        if after_pid and after_pid == last_pid:
            break
        has_few_new_pids = 0 < after_pid < last_pid < after_pid + _MAX_PIDS_TO_PROBE
        pids = range(after_pid + 1, last_pid + 1) if has_few_new_pids else _all_pids()
        for pid in pids:
            try:
                if os.getsid(pid) in sessions and (name := _name_if_alive(pid)):
                    found[os.getpgid(pid)] = name
            except (ProcessLookupError, PermissionError, FileNotFoundError):
                pass
        if not last_pid:
            break
        after_pid = last_pid
    return found


def groups_of_leader(pid: int, after_pid: int = 0) -> dict[int, str]:
    """Like `live_groups`, for the one session that `pid` has started. This never raises."""
    try:
        return live_groups((pid,), after_pid)
    except OSError:  # out of file descriptors, so only the leader's own group can be checked
        with suppress(OSError):
            os.killpg(pid, 0)
            return {pid: "?"}
        return {}


def signal_groups(group_ids: Iterable[int], *signal_numbers: int) -> None:
    """Send the signals to each process group. Skips a group that is gone or is not permitted."""
    for group_id in group_ids:
        with suppress(ProcessLookupError, PermissionError):
            for number in signal_numbers:
                os.killpg(group_id, number)


def kill(sessions: Container[int]) -> None:
    """Send SIGKILL until the sessions are empty, or until `_KILL_ROUNDS` are used up."""
    for _ in range(_KILL_ROUNDS):
        found = live_groups(sessions)
        if not found:
            return
        signal_groups(found, signal.SIGKILL)
        time.sleep(0.005)


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


@cache
def _last_pid_file() -> int | None:
    try:
        return os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
    except OSError:
        return None


def _last_pid() -> int:
    """Return the pid that the kernel assigned last, or 0 if that is not available."""
    descriptor = _last_pid_file()
    return 0 if descriptor is None else int(os.pread(descriptor, 32, 0))


def _name_if_alive(pid: int) -> str:
    """Return the name of the process's program, or "" if the process is dead.

    A zombie counts as dead, because a container may have no init process to reap it. The exception
    is a zombie whose other threads are still running.
    """
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        pid_and_name, _, rest = file.read(1024).rpartition(b") ")  # "PID (NAME) STATE ..."
    fields = rest.split()
    if not fields or (fields[_STAT_STATE] in b"ZX" and int(fields[_STAT_THREAD_COUNT]) <= 1):
        return ""
    _, _, name = pid_and_name.partition(b"(")
    return name.decode(errors="replace") or "?"


def _groups_from_ps(sessions: Container[int]) -> dict[int, str]:
    command = ["ps", "-A", "-o", "pid=", "-o", "pgid=", "-o", "stat=", "-o", "comm="]
    found = {}
    for line in subprocess.run(command, capture_output=True).stdout.splitlines():
        with suppress(ProcessLookupError, PermissionError, ValueError):
            pid, group_id, state, name = line.split(maxsplit=3)
            if not state.startswith(b"Z") and os.getsid(int(pid)) in sessions:
                found[int(group_id)] = name.decode(errors="replace")
    return found


def _sessions_with_markers(markers: set[bytes]) -> set[int]:
    """Return the sessions of the processes whose environment has one of these NAME=VALUE pairs."""
    if not _HAS_PROC:
        return set()
    found = set()
    for pid in _all_pids():
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            if markers & set(file.read().split(b"\0")):
                found.add(os.getsid(pid))
    return found


def kill_orphans(table_descriptor: int, marker_prefix: str, folder: str) -> None:
    """Kill the sessions in the table, and remove `folder`.

    The watcher process calls this once its parent has died. orphan_killer.py describes the table.
    """
    table = os.pread(table_descriptor, os.fstat(table_descriptor).st_size, 0)
    entries = memoryview(table).cast("i")
    kill({entry for entry in entries if entry > 0})
    markers = {
        f"{MARKER_VARIABLE}={marker_prefix}.{-entry}".encode() for entry in entries if entry < 0
    }
    if markers:
        for _ in range(_MARKER_SEARCH_ROUNDS):  # the variable is visible only after the exec
            kill(_sessions_with_markers(markers))
            time.sleep(0.05)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
