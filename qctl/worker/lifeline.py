"""A process group that does not outlive this process, even if that gets SIGKILL."""

import contextlib
import os
import signal
import subprocess

# The shell leads the group, and reads a pipe that only this process holds, so its input ends
# when this process does. It says "ready" once it ignores the signals that the group may get.
# Its stderr is a second pipe, which holds the child to follow. It looks there only at the end,
# so that no job has to wake it.
_WATCH = """
trap '' HUP INT QUIT TERM
echo ready
read -r nothing
read -r stray <&2
exec 2>/dev/null
[ -z "$stray" ] || { kill -KILL "-$stray"; kill -KILL "$stray"; }
[ -z "$1" ] || { kill -TERM 0; sleep 1; rm -rf -- "$1"; }
kill -KILL 0
"""


class Lifeline:
    """Start children in the process group `group`. `folder` is removed if this process dies."""

    def __init__(self, folder: str = "") -> None:
        self._descriptors: list[int] = []
        try:
            self._descriptors += os.pipe()
            self._descriptors += os.pipe()
            watched, _, self._take_back, self._tell = self._descriptors
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "qctl-lifeline", folder],
                stdin=watched,
                stdout=subprocess.PIPE,
                stderr=self._take_back,
                process_group=0,
            )
        except OSError:
            self._close_pipes()
            raise
        os.close(self._descriptors.pop(0))
        self._is_following = False
        assert self._shell.stdout
        with self._shell.stdout as ready:
            ready.readline()
        self.group = self._shell.pid

    def is_alive(self) -> bool:
        return self._shell.poll() is None

    def follow(self, pid: int | None) -> None:
        """Cover one child even if it leaves for a group of its own, as `timeout` does."""
        if self._is_following:
            os.read(self._take_back, 64)
        if pid:
            os.write(self._tell, b"%d\n" % pid)
        self._is_following = bool(pid)

    def signal(self, number: int) -> None:
        if self._shell.returncode is None:  # until it is reaped, the group's id stays its own
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, number)

    def close(self) -> None:
        """Kill whatever is left in the group."""
        self.signal(signal.SIGKILL)
        self._shell.wait()
        self._close_pipes()

    def _close_pipes(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
