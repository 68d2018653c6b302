"""Runs the real `qctl` executable: to its end, in the background, or on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import sys
import tempfile
import termios
from dataclasses import dataclass
from pathlib import Path

from qctl.testing.sandbox import wait_until
from tests.support import warm

ROOT = Path(__file__).parents[2]
QCTL = str(Path(sys.executable).with_name("qctl"))

_TIMEOUT_SECONDS = 150
# Python reads these variables as it starts, so they would have no effect in a fork from warm.py.
_READ_AT_START = re.compile("PYTHON|LANG|LC_|TZ")
# Linux counts a parent's memory in its child's peak, so a small parent has to do the measuring.
_MEASURE = """
import os, sys
pid = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(pid, 0)
with open(sys.argv[1], "w") as file:
    file.write(str(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def records_in(text):
    """Parse each line of the text that begins with `{` as JSON, and skip the other lines."""
    return [json.loads(line) for line in text.split("\n") if line.startswith("{")]


@dataclass
class Result:
    """The exit code and the output of a command. `peak_mb` is set only with `measure=True`."""

    code: int
    stdout: bytes
    err: str
    peak_mb: float = 0

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def records(self):
        """Each line of stdout, parsed as JSON."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def record(self):
        """The only line of stdout, parsed as JSON."""
        (only,) = self.records
        return only


def run(command, env=None, stdin=b"", code=0, cwd=None, measure=False):
    """Run a command, and assert that its exit code is `code`, unless `code` is None.

    `env` adds to the current environment. `stdin` is text, bytes or a file. With `measure`, the
    result has the command's peak memory.
    """
    stdin = _encode_if_text(stdin)
    source = {"input": stdin} if isinstance(stdin, bytes) else {"stdin": stdin}
    with tempfile.NamedTemporaryFile("r") as peak:
        prefix = [sys.executable, "-S", "-c", _MEASURE, peak.name] if measure else []
        done = subprocess.run(
            [*prefix, *map(_as_argument, command)],
            env=os.environ | (env or {}),
            cwd=cwd,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            **source,
        )
        return _check_exit_code(
            code, done.returncode, done.stdout, done.stderr, float(peak.read() or 0)
        )


def qctl(*arguments, env=None, stdin=b"", code=0, cwd=None, measure=False):
    """Run `qctl ARGUMENTS...` as `run` does, but in a fork from warm.py where that is possible."""
    command, stdin = [QCTL, *map(_as_argument, arguments)], _encode_if_text(stdin)
    if measure or not isinstance(stdin, bytes) or not _can_use_warm_fork(command, env):
        return run(command, env, stdin, code, cwd, measure)
    return _check_exit_code(
        code, *warm.run(command, os.environ | (env or {}), cwd, stdin, _TIMEOUT_SECONDS)
    )


def _can_use_warm_fork(command, env):
    return command[0] == QCTL and not any(map(_READ_AT_START.match, env or ()))


def _check_exit_code(expected, code, stdout, stderr, peak_mb=0):
    result = Result(code, stdout, stderr.decode(), peak_mb)
    assert expected in (None, code), f"exit {code}: {result.err}{stdout[-2000:]}"
    return result


def _encode_if_text(stdin):
    return stdin.encode() if isinstance(stdin, str) else stdin


def _as_argument(argument):
    return argument if isinstance(argument, bytes) else str(argument)


class Background:
    """A running command whose output goes to files."""

    def __init__(self, command, env=None, may_be_warm=True, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        command, variables = list(map(_as_argument, command)), os.environ | (env or {})
        with open(os.devnull) as null, self._out.open("ab") as out, self._err.open("ab") as err:
            streams = {"stdin": null.fileno(), "stdout": out.fileno(), "stderr": err.fileno()}
            if may_be_warm and not options and _can_use_warm_fork(command, env):
                self.process = warm.Process(command, variables, None, streams.values())
            else:
                self.process = subprocess.Popen(command, env=variables, **streams | options)
        self.pid = self.process.pid

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    def events(self, name=None):
        """Return the events that a worker has logged under --json: all, or those with this name."""
        whole_lines = self.err.rpartition("\n")[0]
        return [event for event in records_in(whole_lines) if name in (None, event["event"])]

    def wait_for(self, name, count=1):
        """Wait until the worker has logged the event `count` times, and return the event."""

        def has_logged_enough():
            has_ended = self.process.poll() is not None
            found = len(self.events(name)) >= count
            assert found or not has_ended, f"the process ended before {name}: {self.err[-3000:]}"
            return found

        wait_until(has_logged_enough, f"{count} of the event {name}")
        return self.events(name)[count - 1]

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, code=0):
        """Wait for the command to end, and assert its exit code."""
        assert self.process.wait(120) == code, self.err[-3000:]

    def close(self):
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout, self.process.stderr)):
            with contextlib.suppress(OSError):
                pipe.close()
        self._folder.cleanup()


class Terminal:
    """A command on an 80-column pseudo-terminal of its own."""

    def __init__(self, command, env=None, stdin=None):
        self.seen = ""
        self._master, child_end = pty.openpty()
        fcntl.ioctl(child_end, termios.TIOCSWINSZ, struct.pack("4H", 40, 80, 0, 0))
        self.process = subprocess.Popen(
            list(map(_as_argument, command)),
            env=os.environ | {"TERM": "xterm", "LANG": "C.UTF-8"} | (env or {}),
            stdin=child_end if stdin is None else stdin,
            stdout=child_end,
            stderr=child_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
        )
        os.close(child_end)

    def read(self):
        """Return everything that the command has printed so far."""
        with contextlib.suppress(OSError):  # a read gives EIO once the command has ended
            while select.select([self._master], [], [], 0)[0] and (
                data := os.read(self._master, 65536)
            ):
                self.seen += data.decode(errors="replace")
        return self.seen

    def expect(self, text):
        """Wait until the command has printed `text`."""
        try:
            wait_until(lambda: text in self.read(), repr(text), 30)
        except Exception as error:
            raise AssertionError(f"{error}, and saw {self.seen[-3000:]!r}") from None

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait(self, code=0):
        """Wait for the command to end, assert its exit code, and return all its output."""

        def has_ended():
            self.read()  # the command would block if its output filled the terminal's buffer
            return self.process.poll() is not None

        wait_until(has_ended, "the command to end")
        assert self.process.returncode == code, self.read()
        return self.read()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


def state_of(pid):
    """Return the state letter that ps shows, or "" if there is no such process."""
    found = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return found.stdout.strip()[:1]


def is_running(pid):
    """A zombie counts as ended, because a container may have no init process to reap it."""
    return state_of(pid) not in ("", "Z")


def wait_for_end(pids):
    wait_until(lambda: not any(map(is_running, pids)), "the job's processes to end", 30)
