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

_PATIENCE = 150  # seconds
_READ_AT_START = re.compile("PYTHON|LANG|LC_|TZ")  # variables that a fork would get too late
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
    return [json.loads(line) for line in text.split("\n") if line.startswith("{")]


@dataclass
class Result:
    code: int
    stdout: bytes
    err: str
    peak_mb: float = 0

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def record(self):
        (only,) = self.records
        return only


def run(command, env=None, stdin=b"", code=0, cwd=None, measure=False):
    """Run a command and check its exit code, unless `code` is None."""
    stdin = _bytes(stdin)
    source = {"input": stdin} if isinstance(stdin, bytes) else {"stdin": stdin}
    with tempfile.NamedTemporaryFile("r") as peak:
        prefix = [sys.executable, "-S", "-c", _MEASURE, peak.name] if measure else []
        done = subprocess.run(
            [*prefix, *map(_word, command)],
            env=os.environ | (env or {}),
            cwd=cwd,
            capture_output=True,
            timeout=_PATIENCE,
            **source,
        )
        return _checked(code, done.returncode, done.stdout, done.stderr, float(peak.read() or 0))


def qctl(*arguments, env=None, stdin=b"", code=0, cwd=None, measure=False):
    command, stdin = [QCTL, *map(_word, arguments)], _bytes(stdin)
    if measure or not isinstance(stdin, bytes) or not _may_be_warm(command, env):
        return run(command, env, stdin, code, cwd, measure)
    return _checked(code, *warm.run(command, os.environ | (env or {}), cwd, stdin, _PATIENCE))


def _may_be_warm(command, env):
    return command[0] == QCTL and not any(map(_READ_AT_START.match, env or ()))


def _checked(expected, code, stdout, stderr, peak_mb=0):
    result = Result(code, stdout, stderr.decode(), peak_mb)
    assert expected in (None, code), f"exit {code}: {result.err}{stdout[-2000:]}"
    return result


def _bytes(stdin):
    return stdin.encode() if isinstance(stdin, str) else stdin


def _word(argument):
    return argument if isinstance(argument, bytes) else str(argument)


class Background:
    """A running command whose output goes to files."""

    def __init__(self, command, env=None, may_be_warm=True, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        command, variables = list(map(_word, command)), os.environ | (env or {})
        with open(os.devnull) as null, self._out.open("ab") as out, self._err.open("ab") as err:
            streams = {"stdin": null.fileno(), "stdout": out.fileno(), "stderr": err.fileno()}
            if may_be_warm and not options and _may_be_warm(command, env):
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
        """What a worker has logged under --json."""
        whole_lines = self.err.rpartition("\n")[0]
        return [event for event in records_in(whole_lines) if name in (None, event["event"])]

    def wait_for(self, name, count=1):
        def has_come():
            has_ended = self.process.poll() is not None
            found = len(self.events(name)) >= count
            assert found or not has_ended, f"it ended before {name}: {self.err[-3000:]}"
            return found

        wait_until(has_come, f"{count} of the event {name}")
        return self.events(name)[count - 1]

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, code=0):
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
        self._own, its = pty.openpty()
        fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 40, 80, 0, 0))
        self.process = subprocess.Popen(
            list(map(_word, command)),
            env=os.environ | {"TERM": "xterm", "LANG": "C.UTF-8"} | (env or {}),
            stdin=its if stdin is None else stdin,
            stdout=its,
            stderr=its,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
        )
        os.close(its)

    def read(self):
        with contextlib.suppress(OSError):  # EIO once it has ended
            while select.select([self._own], [], [], 0)[0] and (data := os.read(self._own, 65536)):
                self.seen += data.decode(errors="replace")
        return self.seen

    def expect(self, text):
        try:
            wait_until(lambda: text in self.read(), repr(text), 30)
        except Exception as error:
            raise AssertionError(f"{error}, and saw {self.seen[-3000:]!r}") from None

    def type(self, keys):
        os.write(self._own, keys.encode())

    def wait(self, code=0):
        wait_until(lambda: (self.read(), self.process.poll() is not None)[1], "it to end")
        assert self.process.returncode == code, self.read()
        return self.read()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._own)


def state_of(pid):
    """The letter that ps shows, or "" if there is no such process."""
    found = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return found.stdout.strip()[:1]


def is_running(pid):
    """A zombie is not: a container may have nobody to reap it."""
    return state_of(pid) not in ("", "Z")


def wait_for_end(pids):
    wait_until(lambda: not any(map(is_running, pids)), "the job's processes to end", 30)
