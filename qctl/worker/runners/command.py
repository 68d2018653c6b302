"""Jobs that are processes."""

import os
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from qctl.errors import InvalidInput
from qctl.worker.job import DONE, TAIL_BYTES, Cancellation, Job, Outcome
from qctl.worker.lifeline import Lifeline

FAIL_FOR_GOOD = 65  # EX_DATAERR

_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_BINARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O
_LINGER = 0.5  # for the last output of processes that a job leaves behind


def find_program(name: str) -> str:
    """The path of a command, once it is known that it can be run."""
    path = shutil.which(name)
    if path is None:
        if os.path.isfile(name):
            hint = "Make it executable with chmod +x." if os.sep in name else f"Write ./{name}."
        else:
            hint = "No shell is involved: for one, write -- sh -c '...'." if " " in name else ""
        raise InvalidInput(f"cannot run {name}: not found, or not executable", hint)
    try:
        with open(path, "rb") as file:
            first = file.readline(256)
    except OSError:  # a binary may be executable and not readable
        return path
    if first.startswith(b"#!"):
        if first.endswith(b"\r\n"):
            raise InvalidInput(f"cannot run {name}: its #! line ends in CRLF", "Save it with LF.")
        words = os.fsdecode(first[2:]).split() or [""]
        through_env = words[0].endswith("/env") and len(words) == 2 and words[1][0] != "-"
        for interpreter in words[: 2 if through_env else 1]:
            if not shutil.which(interpreter):
                raise InvalidInput(f"cannot run {name}: its interpreter {interpreter} is missing")
    elif not first.startswith(_BINARIES):
        raise InvalidInput(f"cannot run {name}: it has no #! line", "Begin it with #!/bin/sh.")
    return path


class CommandRunner:
    """Runs a slot's jobs in a process group of its own, which ends when the worker does."""

    def __init__(
        self,
        path: str,
        command: list[str],
        on_stderr: Callable[[bytes], None],
        on_output_closed: Callable[[], None],
    ) -> None:
        self._path = path
        self._command = command
        self._environment = dict(os.environb)
        self._on_stderr = on_stderr
        self._on_output_closed = on_output_closed
        self._lock = threading.Lock()  # over the next three, which the supervisor uses
        self._was_stopped = False
        self._lifeline: Lifeline | None = None
        self._current: tuple[Job, int] | None = None

    def run(self, job: Job) -> Outcome:
        try:
            pid, stdin, stderr = self._spawn(job)
        except OSError as error:
            return Outcome("unstarted", f"cannot start the job: {error.strerror}")
        code, tail = self._attend(job, pid, stdin, stderr)
        if code == 0:
            return DONE
        self._signal_stray(pid, signal.SIGKILL)
        self.close()  # nothing of a job that failed may run beside its retry
        detail = tail.decode(errors="replace").strip()
        if isinstance(code, str):
            return Outcome(code, detail=detail)
        cause = f"exit {code}" if code > 0 else f"signal {_signal_name(-code)}"
        # With nobody reading stdout every job would fail, through no fault of its message.
        if is_unread := code != FAIL_FOR_GOOD and _has_no_reader(1):
            self._on_output_closed()
        if is_unread or -code in _SHUTDOWN_SIGNALS or code - 128 in _SHUTDOWN_SIGNALS:
            return Outcome("interrupted", cause, detail)
        return Outcome("fail" if code == FAIL_FOR_GOOD else "retry", cause, detail)

    def stop(self, job: Job, hard: bool) -> bool:
        with self._lock:
            if not (self._current and self._current[0] is job and self._lifeline):
                return False
            if not self._was_stopped and _has_exited(self._current[1]):
                return False  # its own result counts, however long its output takes to pass on
            self._was_stopped = True
            number = signal.SIGKILL if hard else signal.SIGTERM
            for each in (number, signal.SIGCONT):
                self._lifeline.signal(each)
                self._signal_stray(self._current[1], each)
            return True

    def close(self) -> None:
        with self._lock:
            if self._current:
                self._signal_stray(self._current[1], signal.SIGKILL)
            if self._lifeline:
                self._lifeline.close()
            self._lifeline = None

    @staticmethod
    def _signal_stray(pid: int, number: int) -> None:
        """Reach a job that has made itself the leader of another group."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, number)

    def _spawn(self, job: Job) -> tuple[int, int | None, int]:
        """Returns the pid, stdin unless the payload is written already, and stderr."""
        if self._lifeline and not self._lifeline.is_alive():
            self.close()
        lifeline = self._lifeline = self._lifeline or Lifeline()
        self._environment |= {
            b"QCTL_QUEUE": job.queue.encode(),
            b"QCTL_ID": job.id.encode().replace(b"\0", b"")[:4096],  # other producers' ids are free
            b"QCTL_ATTEMPT": b"%d" % job.attempt,
        }
        descriptors: list[int] = []
        try:
            descriptors += os.pipe()
            descriptors += os.pipe()
            its_stdin, stdin, stderr, its_stderr = descriptors
            is_small = len(job.payload) <= select.PIPE_BUF
            if is_small:
                os.write(stdin, job.payload)
            # Not os.posix_spawn: that holds the GIL until the exec, and so stops the other slots.
            self._process = subprocess.Popen(
                self._command,
                executable=self._path,
                env=self._environment,
                stdin=its_stdin,
                stderr=its_stderr,
                process_group=lifeline.group,
            )
            pid = self._process.pid
            descriptors = [its_stdin, its_stderr, *([stdin] if is_small else [])]
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        with self._lock:
            self._was_stopped, self._current = False, (job, pid)
            if self._lifeline:  # unless the worker has just ended it
                self._lifeline.follow(pid)
        return pid, None if is_small else stdin, stderr

    def _attend(
        self, job: Job, pid: int, stdin: int | None, stderr: int
    ) -> tuple[int | Cancellation, bytes]:
        """Feed stdin and pass stderr on. Returns how the job ended, and the end of its stderr."""
        poller, pipes = select.poll(), {stderr}
        poller.register(stderr, select.POLLIN)
        if stdin is not None:
            os.set_blocking(stdin, False)
            poller.register(stdin, select.POLLOUT)
            pipes.add(stdin)
        unwritten, tail, code, give_up = memoryview(job.payload), b"", None, 0.0
        while pipes and (code is None or time.monotonic() < give_up):
            for pipe, _ in poller.poll(50):
                if pipe == stderr:
                    if data := os.read(stderr, 65536):
                        self._on_stderr(data)
                        tail = (tail + data)[-TAIL_BYTES:]
                        continue
                elif unwritten := _feed(pipe, unwritten):
                    continue
                poller.unregister(pipe)
                pipes.remove(pipe)
                os.close(pipe)
            if pipes and code is None:
                code, give_up = self._reap(job, wait=False), time.monotonic() + _LINGER
        if pipes:
            # Killed first: a reader would take a payload that is cut short for the whole of it.
            self._signal_stray(pid, signal.SIGKILL)
            self.close()
        for pipe in pipes:
            os.close(pipe)
        if tail and not tail.endswith(b"\n"):
            self._on_stderr(b"\n")  # so that the next log line starts a line
        while code is None:
            code = self._reap(job, wait=True)
        return code, tail

    def _reap(self, job: Job, wait: bool) -> int | Cancellation | None:
        code = self._process.wait() if wait else self._process.poll()
        if code is None:
            return None
        with self._lock:
            self._current = None
            if self._lifeline:
                self._lifeline.follow(None)
        cancellation = job._cancellation if self._was_stopped else None
        return cancellation or code


def _has_no_reader(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def _has_exited(pid: int) -> bool:
    if not hasattr(os, "waitid"):  # macOS before Python 3.13
        return False
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def _feed(pipe: int, unwritten: memoryview) -> memoryview:
    try:
        return unwritten[os.write(pipe, unwritten[:65536]) :]
    except BlockingIOError:
        return unwritten
    except BrokenPipeError:  # it does not want the rest
        return unwritten[:0]


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return str(number)
