"""One child's pipes, and the processes of the child's session."""

import fcntl
import math
import os
import selectors
import signal
import sys
import termios
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from time import monotonic

from qctl.redaction import redacted_tail
from qctl.worker import sessions, signals
from qctl.worker.children import ANSWER_DESCRIPTOR
from qctl.worker.job import KILL_AFTER_SECONDS, REASON_TAIL_BYTES
from qctl.worker.log import MAX_CHUNK_BYTES, WorkerLog
from qctl.worker.orphan_killer import OrphanKiller
from qctl.worker.runners import exits
from qctl.worker.runners.job_pipes import STDERR_BYTES_KEPT
from qctl.worker.runners.program import Program

_EXIT_WITHIN_SECONDS = 3.0  # between the end of a child's stdin and SIGTERM
_LEFTOVER_SECONDS = 0.5  # between a child's exit and SIGTERM for the rest of its session
_WAIT_AFTER_SIGKILL_SECONDS = 0.4
_READ_BYTES = 65536
_MAX_DRAIN_READS = 64  # more than a pipe holds. A child could otherwise keep the worker reading


@dataclass(frozen=True)
class Launcher:
    """What the processes of all children share."""

    environment: dict[bytes, bytes]
    orphan_killer: OrphanKiller
    selector: selectors.BaseSelector  # the data of each key is a `ChildProcess`
    log: WorkerLog


class ChildProcess:
    """No method blocks. The caller has acquired the lock of `ChildRunner`.

    A process ends in up to three steps: its stdin is closed, it gets SIGTERM, and it gets SIGKILL.
    After any one step, `has_ended` takes the later steps when they are due.
    """

    def __init__(self, launcher: Launcher, program: Program, pass_fds: Sequence[int] = ()) -> None:
        """Start the program. Raises `OSError` if that fails."""
        self._launcher = launcher
        with ExitStack() as child_ends, ExitStack() as worker_ends:

            def new_pipe(worker_reads: bool) -> tuple[int, int]:
                read_end, write_end = os.pipe()
                ours, theirs = (read_end, write_end) if worker_reads else (write_end, read_end)
                worker_ends.callback(os.close, ours)
                child_ends.callback(os.close, theirs)
                os.set_blocking(ours, False)
                return ours, theirs

            self.stdin, child_stdin = new_pipe(worker_reads=False)
            self.stderr, child_stderr = new_pipe(worker_reads=True)
            self.answers, child_answers = new_pipe(worker_reads=True)
            # Until `setsid`, Ctrl-Z would stop the new process, and `Popen` would wait for ever.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.SUSPEND_SIGNALS)
            child_ends.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._popen = launcher.orphan_killer.start(
                program.words,
                launcher.environment,
                executable=program.path,
                stdin=child_stdin,
                stderr=child_stderr,
                pass_fds=[ANSWER_DESCRIPTOR, *pass_fds],
                preexec_fn=_prepare_exec(child_answers),
            )
            worker_ends.pop_all()
        self.pid = self._popen.pid  # also the id of the session
        self.started_at = monotonic()
        self.exited_at = math.inf
        self.exit_code: int | None = None  # stays None if other code has reaped the process
        self.is_ending = False
        self.was_signalled = False  # by the worker, before the process had exited
        self.was_killed = False  # likewise, with SIGKILL
        self.closed_pipe = ""  # names a pipe that the process has closed
        self.bytes_sent = 0  # for stdin, including the bytes that do not fit in the pipe yet
        self.stderr_bytes = 0
        self._bytes_written = 0
        self._unwritten: deque[memoryview] = deque()
        self._stderr_tail = b""
        self._terminate_at = math.inf
        self._kill_at = math.inf
        self._open = {self.stdin, self.stderr, self.answers}
        self._watched: set[int] = set()
        self._watch(self.stderr, selectors.EVENT_READ)
        self._watch(self.answers, selectors.EVENT_READ)

    def _watch(self, pipe: int, event: int) -> None:
        if pipe not in self._watched:
            self._watched.add(pipe)
            self._launcher.selector.register(pipe, event, self)

    def unwatch(self, pipe: int) -> None:
        if pipe in self._watched:
            self._watched.remove(pipe)
            self._launcher.selector.unregister(pipe)

    # Stdin

    def send(self, data: bytes) -> None:
        self.bytes_sent += len(data)
        self._unwritten.append(memoryview(data))
        self.write_stdin()

    def write_stdin(self) -> None:
        """Write as much as fits in the pipe. The selector reports when there is room for more."""
        try:
            while self._unwritten and self.stdin in self._open:
                written = os.write(self.stdin, self._unwritten[0])
                self._bytes_written += written
                if rest := self._unwritten.popleft()[written:]:
                    self._unwritten.appendleft(rest)
        except BlockingIOError:
            self._watch(self.stdin, selectors.EVENT_WRITE)
            return
        except BrokenPipeError:
            self._on_closed_pipe("its stdin")
        self.unwatch(self.stdin)

    def bytes_read(self) -> int:
        """Return how much of its stdin the process has read, even if the process is dead."""
        in_pipe = fcntl.ioctl(self.stdin, termios.FIONREAD, bytes(4))
        return self._bytes_written - int.from_bytes(in_pipe, sys.byteorder)

    # Answers and stderr

    def read_answers(self) -> Iterator[bytes]:
        """Yield the chunks that have arrived on the descriptor for answers."""
        for data in self._read_available(self.answers, _READ_BYTES):
            if data:
                yield data
            else:
                self._on_closed_pipe(f"file descriptor {ANSWER_DESCRIPTOR}")

    def copy_stderr(self) -> None:
        """Copy the stderr that has arrived to the worker's log, and keep the end for a reason."""
        for data in filter(None, self._read_available(self.stderr, MAX_CHUNK_BYTES)):
            self.stderr_bytes += len(data)
            self._stderr_tail = (self._stderr_tail + data)[-STDERR_BYTES_KEPT:]
            self._launcher.log.add_stderr(data)

    def finish_stderr(self) -> None:
        """Copy the stderr of a job that has ended, so that the next event begins on a new line."""
        self.copy_stderr()
        if self._stderr_tail and not self._stderr_tail.endswith(b"\n"):
            self._stderr_tail += b"\n"
            self.stderr_bytes += 1
            self._launcher.log.add_stderr(b"\n")

    def stderr_since(self, offset: int) -> str:
        """Return the end of the stderr after `offset`, an earlier value of `stderr_bytes`."""
        count = min(self.stderr_bytes - offset, REASON_TAIL_BYTES)
        return redacted_tail(self._stderr_tail, count).strip() if count else ""

    def _read_available(self, pipe: int, size: int) -> Iterator[bytes]:
        """Yield chunks until the pipe is empty. An empty chunk is the end of the stream."""
        for _ in range(_MAX_DRAIN_READS):
            if pipe not in self._watched:
                return
            try:
                data = os.read(pipe, size)
            except BlockingIOError:
                return
            if not data:
                self.unwatch(pipe)
            yield data
            if len(data) < size:
                return

    def _on_closed_pipe(self, name: str) -> None:
        """The process is usually about to exit. If it does not exit, it is of no further use."""
        self.closed_pipe = self.closed_pipe or name
        self._terminate_within(_EXIT_WITHIN_SECONDS)

    # Ending

    def ask_to_exit(self) -> None:
        """Close stdin. Call this only if the child has no job, because `bytes_read` needs stdin."""
        self._close(self.stdin)
        self._terminate_within(_EXIT_WITHIN_SECONDS)

    def _terminate_within(self, seconds: float) -> None:
        self.is_ending = True
        self._terminate_at = min(self._terminate_at, monotonic() + seconds)

    def terminate(self) -> None:
        if self._kill_at == math.inf:
            self._kill_at = monotonic() + KILL_AFTER_SECONDS
            self._signal_to_end(signal.SIGTERM)

    def kill(self) -> None:
        self._kill_at = min(self._kill_at, monotonic())
        self.was_killed |= not self.has_exited()
        self._signal_to_end(signal.SIGKILL)

    def _signal_to_end(self, signal_number: int) -> None:
        self.is_ending = True
        self.was_signalled |= not self.has_exited()
        # SIGCONT follows, because a suspended process cannot handle SIGTERM.
        self.signal_session(signal_number, signal.SIGCONT)

    def signal_session(self, *signal_numbers: int) -> None:
        sessions.signal_groups(sessions.groups_of_leader(self.pid), *signal_numbers)

    def has_exited(self) -> bool:
        """Whether the child itself has exited. Other processes of its session may be running.

        The end of a pipe would not show that, because those processes inherit the pipes.
        """
        if self.exited_at == math.inf:
            has_exited, self.exit_code = exits.reap(self._popen, wait=False)
            if not has_exited:
                return False
            self.exited_at = monotonic()
            self._terminate_within(_LEFTOVER_SECONDS)
        return True

    def has_ended(self) -> bool:
        """Whether the whole session has ended. Otherwise sends any signal that is due."""
        has_exited = self.has_exited()
        now = monotonic()
        has_waited_enough = now > self._kill_at + _WAIT_AFTER_SIGKILL_SECONDS
        if has_exited and not sessions.groups_of_leader(self.pid):
            return True
        if now >= self._kill_at:
            self.kill()
        elif now >= self._terminate_at:
            self.terminate()
        return has_exited and has_waited_enough

    def resume(self, suspended_seconds: float) -> None:
        self._terminate_at += suspended_seconds
        self._kill_at += suspended_seconds
        self.signal_session(signal.SIGCONT)

    def _close(self, pipe: int) -> None:
        if pipe in self._open:
            self.unwatch(pipe)
            self._open.remove(pipe)
            os.close(pipe)

    def close(self) -> None:
        for pipe in (self.stdin, self.stderr, self.answers):
            self._close(pipe)
        self._launcher.orphan_killer.forget(self.pid)


def _prepare_exec(answer_pipe: int) -> Callable[[], None]:
    """Return the `preexec_fn`. `subprocess` has no other way to choose a descriptor's number."""
    ignored = signals.ignored_signals()

    def prepare() -> None:
        os.dup2(answer_pipe, ANSWER_DESCRIPTOR)
        signals.reset_for_exec(ignored)

    return prepare
