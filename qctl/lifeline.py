"""A process group that does not outlive this process, even if that gets SIGKILL."""

import contextlib
import os
import signal
import subprocess

# The shell leads the group, and reads a pipe that only this process holds, so its input ends
# when this process does. It says "ready" once it ignores the signals that the group may get.
_WATCH = """
trap '' HUP INT QUIT TERM
echo ready
while read -r line; do stray=$line; done
[ -z "$stray" ] || { kill -KILL "-$stray"; kill -KILL "$stray"; }
[ -z "$1" ] || { kill -TERM 0; sleep 1; rm -rf -- "$1"; }
kill -KILL 0
"""


class Lifeline:
    """Start children in the process group `group`. `folder` is removed if this process dies."""

    def __init__(self, folder: str = "") -> None:
        reading, self._writing = os.pipe()
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "qctl-lifeline", folder],
                stdin=reading,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        except OSError:
            os.close(self._writing)
            raise
        finally:
            os.close(reading)
        assert self._shell.stdout
        with self._shell.stdout as ready:
            ready.readline()
        self.group = self._shell.pid

    def is_alive(self) -> bool:
        return self._shell.poll() is None

    def follow(self, pid: int | None) -> None:
        """Cover one child even if it leaves for a group of its own, as `timeout` does."""
        with contextlib.suppress(OSError):
            os.write(self._writing, b"%d\n" % pid if pid else b"\n")

    def signal(self, number: int) -> None:
        if self._shell.returncode is None:  # until it is reaped, the group's id stays its own
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, number)

    def close(self) -> None:
        """Kill whatever is left in the group."""
        self.signal(signal.SIGKILL)
        self._shell.wait()
        os.close(self._writing)
