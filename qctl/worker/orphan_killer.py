"""Starts processes that do not outlive this one, even if it gets SIGKILL.

Each leads a session of its own. A watcher, a second Python, reads its program from a pipe that
only this process holds. So it runs when this process has died, and kills the sessions that a
shared table names. Until then nothing wakes it, and keeping the table costs no system call.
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

_PLACES = 4096  # each is 0, a session, or the negative marker of a process that is being started
_MARKER = sessions.MARKER.encode()
# A service manager may signal every process of a unit, and the watcher has to be the last.
_WATCHER = ["/bin/sh", "-c", "trap '' HUP INT QUIT TERM USR1 USR2; exec \"$0\" -I -S -"]

_pipes: WeakSet[IO[bytes]] = WeakSet()


def _let_go_in_child() -> None:
    """Or a forked child would keep the watcher waiting after its parent has died."""
    for pipe in _pipes:
        pipe.close()


os.register_at_fork(after_in_child=_let_go_in_child)


class Lifeline:
    """`folder` is removed if this process dies."""

    def __init__(self, folder: str = "") -> None:
        if hasattr(os, "memfd_create"):  # a container may have no folder to write to
            self._file = os.memfd_create("lifeline")
        else:
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
        os.ftruncate(self._file, 4 * _PLACES)
        self._table = memoryview(mmap.mmap(self._file, 0)).cast("i")
        self._free = list(range(_PLACES))
        self._places: dict[int, int] = {}
        self._name, self._markers = os.urandom(8).hex(), itertools.count()
        with open(sessions.__file__, "rb") as source:
            call = f"\nclear_up({self._file}, {self._name!a}, {folder!a})\n"
            self._program = source.read() + call.encode()
        self._watcher = self._start_watcher()

    def _start_watcher(self) -> subprocess.Popen[bytes]:
        watcher = subprocess.Popen(
            [*_WATCHER, sys.executable],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._file],
            start_new_session=True,
        )
        assert watcher.stdin
        _pipes.add(watcher.stdin)
        watcher.stdin.write(self._program)
        return watcher

    def keep_up(self) -> None:
        """Replace a watcher that was killed. Only one thread may call this."""
        if self._watcher.poll() is not None:
            with suppress(OSError):  # the next call tries again
                dead, self._watcher = self._watcher, self._start_watcher()
                dead.communicate()

    def start(
        self, command: Sequence[str], env: Mapping[bytes, bytes] = os.environb, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Call `forget` once its session is empty, since the number may then be used again."""
        place, marker = self._free.pop(), next(self._markers) % 2**30 + 1
        self._table[place] = -marker
        try:
            # Not os.posix_spawn: that holds the GIL until the exec, and so stops the other slots.
            process = subprocess.Popen(
                command,
                env={**env, _MARKER: f"{self._name}.{marker}".encode()},
                start_new_session=True,
                **options,
            )
        except BaseException:
            self._clear(place)
            raise
        self._table[place], self._places[process.pid] = process.pid, place
        return process

    def forget(self, pid: int) -> None:
        if (place := self._places.pop(pid, None)) is not None:
            self._clear(place)

    def _clear(self, place: int) -> None:
        self._table[place] = 0
        self._free.append(place)

    def close(self) -> None:
        """Kill whatever is left."""
        if self._places:
            sessions.kill(set(self._places.copy()))
        self._watcher.kill()
        self._watcher.communicate()
        os.close(self._file)
