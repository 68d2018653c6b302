"""Starts child processes that do not outlive this process, even if this process gets SIGKILL.

Each child leads a session of its own, and the session is recorded in a table in shared memory.
A watcher process, a second Python, reads its program from a pipe that only this process has open
for writing. Python runs a program only at the end of its input, so the watcher's program runs when
this process has died. It then kills the sessions in the table. Until then the watcher sleeps, and
updating the table costs no system call.

The table is an array of C ints. Each entry is one of these:

- 0: the entry is free.
- A positive number: the id of a session, which is also the pid of its leader.
- A negative number: a child is being started, and has no known pid yet. The child's environment
  contains that number, without its sign, in `sessions.MARKER_VARIABLE`.
"""

import itertools
import mmap
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any
from weakref import WeakSet

from qctl.worker import sessions

_TABLE_ENTRIES = 4096
_ENTRY_BYTES = 4
_MAX_MARKER = 2**30  # so that a marker fits in an entry
_MARKER_VARIABLE = sessions.MARKER_VARIABLE.encode()
# The watcher ignores the usual stop signals. A service manager may send one to every process of a
# unit, and the watcher has to outlive the others.
_WATCHER_COMMAND = ["/bin/sh", "-c", "trap '' HUP INT QUIT TERM USR1 USR2; exec \"$0\" -I -S -"]

_watcher_pipes: WeakSet[IO[bytes]] = WeakSet()


def _close_watcher_pipes() -> None:
    """A forked child that kept a pipe open would keep the watcher asleep after the parent died."""
    for pipe in _watcher_pipes:
        pipe.close()


os.register_at_fork(after_in_child=_close_watcher_pipes)


def shared_memory_file(size: int) -> int:
    """Return the descriptor of a new file without a name, to map in several processes."""
    if hasattr(os, "memfd_create"):  # preferred, since a container may have no writable folder
        descriptor = os.memfd_create("qctl")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


class OrphanKiller:
    """Starts children that are killed if this process dies. `folder` is then removed too.

    Several threads may call `start` and `forget` at once. No lock is needed, because each call
    uses its own entry of the table.
    """

    def __init__(self, folder: str = "") -> None:
        self._table_descriptor = shared_memory_file(_ENTRY_BYTES * _TABLE_ENTRIES)
        self._table = memoryview(mmap.mmap(self._table_descriptor, 0)).cast("i")
        self._free_indexes = list(range(_TABLE_ENTRIES))
        self._index_by_pid: dict[int, int] = {}
        self._marker_prefix = os.urandom(8).hex()  # keeps the markers of different workers apart
        self._marker_counter = itertools.count()
        call = f"\nkill_orphans({self._table_descriptor}, {self._marker_prefix!a}, {folder!a})\n"
        with open(sessions.__file__, "rb") as source:
            self._watcher_program = source.read() + call.encode()
        self._watcher = self._start_watcher()

    def _start_watcher(self) -> subprocess.Popen[bytes]:
        watcher = subprocess.Popen(
            [*_WATCHER_COMMAND, sys.executable],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._table_descriptor],
            start_new_session=True,
        )
        assert watcher.stdin
        _watcher_pipes.add(watcher.stdin)
        watcher.stdin.write(self._watcher_program)
        return watcher

    def restart_watcher_if_dead(self) -> None:
        """Replace a watcher that was killed. Only one thread may call this."""
        if self._watcher.poll() is not None:
            with suppress(OSError):  # the next call tries again
                dead_watcher = self._watcher
                self._watcher = self._start_watcher()
                dead_watcher.communicate()  # closes its pipe

    def start(
        self, command: Sequence[str], env: Mapping[bytes, bytes] = os.environb, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a child in a new session. `options` are those of `subprocess.Popen`.

        Call `forget` once the session is empty, because the kernel may then reuse the pid.
        """
        index = self._free_indexes.pop()
        marker = next(self._marker_counter) % _MAX_MARKER + 1
        self._table[index] = -marker
        try:
            # os.posix_spawn would keep the GIL until the exec, and so stop all other threads.
            process = subprocess.Popen(
                command,
                env={**env, _MARKER_VARIABLE: f"{self._marker_prefix}.{marker}".encode()},
                start_new_session=True,
                **options,
            )
        except BaseException:
            self._free_entry(index)
            raise
        self._table[index] = process.pid
        self._index_by_pid[process.pid] = index
        return process

    def forget(self, pid: int) -> None:
        """Remove a child's session from the table, so that it is never killed."""
        index = self._index_by_pid.pop(pid, None)
        if index is not None:
            self._free_entry(index)

    def _free_entry(self, index: int) -> None:
        self._table[index] = 0
        self._free_indexes.append(index)

    def close(self) -> None:
        """Kill the sessions that are still in the table, and then the watcher."""
        if self._index_by_pid:
            sessions.kill(set(self._index_by_pid.copy()))
        self._watcher.kill()
        self._watcher.communicate()
        os.close(self._table_descriptor)
