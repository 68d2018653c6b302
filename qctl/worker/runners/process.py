"""One job's processes: the command, and all that it starts in its session."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from qctl import redaction
from qctl.format.checks import PAYLOAD_BYTES, RESULT_BYTES
from qctl.worker import sessions
from qctl.worker.job import KILL_AFTER, TAIL_BYTES, Job
from qctl.worker.log import CHUNK, Log

_YOUNG = 1.0  # seconds, in which the machine's pids cannot have come round again
_LOOK_AGAIN_MS = 20
_LONGEST_TURN = 0.2
_LOG_WAIT_AFTER = 1.0  # seconds after a command has exited 0
_LOG_WAIT_EVERY = 60.0
_PATIENCE_AFTER_FAILURE = 0.5  # seconds for the processes that a failed command leaves behind


class Processes:
    """The job's own thread attends to them. Other threads use `groups` and `stop`."""

    def __init__(
        self, job: Job, log: Log, hands_on: bool, on_unwritable: Callable[[OSError], None]
    ) -> None:
        self.lock = threading.Lock()  # held while it is being started
        self.pid = 0
        self.was_stopped = False
        self.has_exited = False
        self.has_waited = False  # for other processes, after the command had exited 0
        self.code: int | None = None  # stays None if something else took the exit status
        self.tail = b""  # of its stderr
        self.killed: list[str] = []  # the programs that outlived the command, and were stopped
        # Its start if it is handed on, or its end if it is tracked. One byte shows a surplus.
        self.stdout = bytearray()
        self._hands_on = hands_on
        self._job = job
        self._on_unwritable = on_unwritable
        self._passes_on = not hands_on
        self._unwritten = memoryview(job.payload)
        self._log = log
        self._poller = select.poll()
        self._stdin: int | None = None
        self._stderr: int | None = None
        self._stdout: int | None = None

    def start(self, spawn: Callable[..., subprocess.Popen[bytes]]) -> None:
        to_close: list[int] = []
        try:
            to_close += os.pipe()
            to_close += os.pipe()
            its_stdin, stdin, stderr, its_stderr = to_close
            if len(self._unwritten) <= select.PIPE_BUF:
                self._unwritten = self._unwritten[os.write(stdin, self._unwritten) :]
            is_kept = self._hands_on or self._job._is_tracked
            to_close += os.pipe() if is_kept else ()
            its_stdout = to_close[5] if is_kept else None
            self._began = time.monotonic()
            self._command = spawn(stdin=its_stdin, stdout=its_stdout, stderr=its_stderr)
            if its_stdout is not None:
                self._stdout = to_close.pop(4)
                self._poller.register(self._stdout, select.POLLIN)
            self.pid, self._stderr = self._command.pid, to_close.pop(2)
            self._poller.register(stderr, select.POLLIN)
            if self._unwritten:
                self._stdin = to_close.pop(1)
                os.set_blocking(stdin, False)
                self._poller.register(stdin, select.POLLOUT)
        finally:
            for descriptor in to_close:
                os.close(descriptor)

    def groups(self) -> dict[int, str]:
        is_young = self.has_exited and time.monotonic() - self._began < _YOUNG
        try:
            return sessions.groups((self.pid,), after=self.pid if is_young else 0)
        except OSError:  # out of descriptors: only the command's own group can be asked for
            with suppress(OSError):
                os.killpg(self.pid, 0)
                return {self.pid: "?"}
            return {}

    def stop(self, hard: bool) -> bool:
        """Signal the processes of a cancelled job. False if the job ends by itself."""
        groups = self.groups()
        if not self.was_stopped:
            # A failure keeps its own reason, and what it has left behind is about to be ended.
            has_failed = self.has_exited and self.code != 0
            is_running = groups or (self.has_exited and self.is_feeding)
            if not is_running or (has_failed and self._job._cancellation == "timeout"):
                return False
            self.killed = _programs(groups) if self.has_exited else []
            self.was_stopped, self._job._seen_cancellation = True, self._job._cancellation
        sessions.send(groups, signal.SIGKILL if hard else signal.SIGTERM, signal.SIGCONT)
        return True

    def wait_for_exit(self) -> None:
        """Feed stdin and pass the output on, until the command itself has ended."""
        while not self.has_exited:
            if has_pipes := self._stdin is not None or self._has_output():
                self._pump(_LOOK_AGAIN_MS)
                has_pipes = self._stdin is not None or self._has_output()
            try:  # not Popen.wait, which reports a status that it cannot get as 0
                pid, status = os.waitpid(self.pid, os.WNOHANG if has_pipes else 0)
                self.code = os.waitstatus_to_exitcode(status) if pid else None
                self.has_exited = bool(pid)
            except ChildProcessError:
                self.has_exited = True
        self._command.returncode = self.code or 0  # or it would wait for that pid some day

    def clear_up(self) -> None:
        """Once the command has exited, wait for the job's other processes, or end them."""
        left: dict[int, str] = {}
        if self.code == 0:
            self._wait_after_success()
        if self.was_stopped:
            left = self._wait_for_the_rest(KILL_AFTER)
        elif self.code != 0 and (left := self._wait_for_the_rest(_PATIENCE_AFTER_FAILURE)):
            self.killed = _programs(left)
            sessions.send(left, signal.SIGTERM, signal.SIGCONT)
            left = self._wait_for_the_rest(KILL_AFTER)
        if left:
            self._wait_for_the_rest(0.4, signal.SIGKILL)
        # Only now: a reader would take a payload that is cut short for the whole of it.
        self._close_stdin()
        for _ in range(128):  # a process that has left the session could write for ever
            if not (self._has_output() and self._pump(0)):
                break
        self._close_stderr()
        self._stdout = self._close(self._stdout)
        if self.tail and not self.tail.endswith(b"\n"):
            self._on_stderr(b"\n")  # so that the next log line starts a line

    def _wait_after_success(self) -> None:
        """The other processes may be doing the rest of the job's work, so they get all its time."""
        log_at, pause = time.monotonic() + _LOG_WAIT_AFTER, 1
        while ((left := self.groups()) or self.is_feeding) and not self.was_stopped:
            self.has_waited = True
            if time.monotonic() > log_at:
                names = ", ".join(_programs(left)) or "a daemon that has not read all of stdin"
                reason = f"the command has exited, and this is still running: {names}"
                self._log.about(self._job, "waiting", reason=reason)
                log_at += _LOG_WAIT_EVERY
            self._pump_for(pause)
            pause = min(2 * pause, 5 * _LOOK_AGAIN_MS)

    def _wait_for_the_rest(self, seconds: float, number: int = 0) -> dict[int, str]:
        pause = 1
        while ((left := self.groups()) or self.is_feeding) and seconds > 0:
            sessions.send(left if number else (), number)
            began = time.monotonic()
            self._pump_for(pause)
            # After a longer turn they were suspended with the worker, or held up by its log.
            seconds -= min(time.monotonic() - began, _LONGEST_TURN)
            pause = min(2 * pause, 2 * _LOOK_AGAIN_MS)
        return left

    def _pump_for(self, milliseconds: int) -> None:
        until = time.monotonic() + milliseconds / 1000
        while self._pump(milliseconds) and time.monotonic() < until:
            pass

    def _pump(self, milliseconds: int) -> bool:
        """Returns whether a pipe was ready."""
        ready = self._poller.poll(milliseconds)
        for pipe, _ in ready:
            if pipe == self._stdin:
                self._feed(pipe)
            elif pipe == self._stdout:
                self._on_stdout(os.read(pipe, CHUNK))
            elif data := os.read(pipe, CHUNK):
                self.tail = (self.tail + data)[-TAIL_BYTES - redaction.MARGIN :]
                self._on_stderr(data)
            else:
                self._close_stderr()
        return bool(ready)

    @property
    def is_feeding(self) -> bool:
        """Whether a process holds the job's stdin, and has not yet read the whole payload."""
        return self._stdin is not None

    @property
    def has_said_too_much(self) -> bool:
        return self._hands_on and len(self.stdout) > PAYLOAD_BYTES

    def _has_output(self) -> bool:
        return self._stderr is not None or self._stdout is not None

    def _on_stdout(self, data: bytes) -> None:
        """Pass it on, as slowly as it is read. Where that fails, the result is still kept whole."""
        self.stdout += data
        if self._hands_on:
            del self.stdout[PAYLOAD_BYTES + 1 :]
        else:
            del self.stdout[: -RESULT_BYTES - 1]
        left, reader = memoryview(data), select.poll()
        reader.register(1, select.POLLOUT)
        try:
            while left and self._passes_on and (not self._job._cancellation or reader.poll(0)):
                if reader.poll(_LOOK_AGAIN_MS):
                    with suppress(BlockingIOError):
                        left = left[os.write(1, left[: select.PIPE_BUF]) :]
        except OSError as error:
            self._passes_on = False
            self._on_unwritable(error)
        if left and self._passes_on:  # the job was cancelled, and has lost this part of its output
            self.was_stopped = True
        if not data or self.has_said_too_much:  # as for a pipe whose reader has had enough
            self._stdout = self._close(self._stdout)

    def _on_stderr(self, data: bytes) -> None:
        self._log.output(data, is_urgent=lambda: self.was_stopped)

    def _feed(self, pipe: int) -> None:
        try:
            self._unwritten = self._unwritten[os.write(pipe, self._unwritten[:65536]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # it does not want the rest
            self._unwritten = self._unwritten[:0]
        if not self._unwritten:
            self._close_stdin()

    def _close_stdin(self) -> None:
        self._stdin = self._close(self._stdin)

    def _close_stderr(self) -> None:
        self._stderr = self._close(self._stderr)

    def _close(self, pipe: int | None) -> int | None:
        if pipe is not None:
            self._poller.unregister(pipe)
            os.close(pipe)
        return None


def _programs(groups: dict[int, str]) -> list[str]:
    return sorted(set(groups.values()))
