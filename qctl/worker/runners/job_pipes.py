"""The stdin, stdout and stderr of a job that is a command."""

import os
import select
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from qctl import redaction
from qctl.format.checks import MAX_PAYLOAD_BYTES, MAX_RESULT_BYTES
from qctl.worker.job import REASON_TAIL_BYTES, Job
from qctl.worker.log import MAX_CHUNK_BYTES, WorkerLog
from qctl.worker.runners.exits import WORKER_STDOUT

Spawn = Callable[..., subprocess.Popen[bytes]]  # takes `stdin`, `stdout` and `stderr`

POLL_MS = 20  # the longest wait for a pipe, before other conditions are checked again

_MAX_WRITE_BYTES = 65536
_MAX_FINAL_READS = 128  # a process that has left the job's session could write for ever
# Redaction needs a margin, to recognize a password that the cut would split.
STDERR_BYTES_KEPT = REASON_TAIL_BYTES + redaction.MARGIN_BYTES


class JobPipes:
    """Writes the payload to a job's stdin, and reads its output. Runs in the job's own thread.

    The job's stderr goes to the worker's log. Its stdout depends on the job:

    - If the output is handed on, it is captured, and not printed.
    - Otherwise, if the job is tracked, it is captured and copied to the worker's stdout.
    - Otherwise there is no pipe, and the job inherits the worker's stdout.
    """

    def __init__(
        self, job: Job, log: WorkerLog, hands_on: bool, on_stdout_error: Callable[[OSError], None]
    ) -> None:
        # The start of the output if it is handed on, and otherwise its end. One byte more than the
        # limit is kept, to show that the output was too large.
        self.stdout = bytearray()
        self.stderr_tail = b""
        # The worker has cut the job short, so the job must not be acked, and its stderr no longer
        # waits for a slow log. Other threads set this through `JobProcesses.was_stopped`.
        self.was_job_stopped = False
        self._job = job
        self._log = log
        self._hands_on = hands_on
        self._on_stdout_error = on_stdout_error
        self._copies_stdout = not hands_on
        self._unwritten_payload = memoryview(job.payload)
        self._poller = select.poll()
        # The worker's ends of the pipes. Each is None unless it is open.
        self._stdin_pipe: int | None = None
        self._stdout_pipe: int | None = None
        self._stderr_pipe: int | None = None

    def spawn_connected(self, spawn: Spawn) -> subprocess.Popen[bytes]:
        """Create the pipes, and call `spawn` with the child's ends of them."""
        to_close: list[int] = []  # every descriptor, except those that the worker goes on using

        def new_pipe() -> tuple[int, int]:
            ends = os.pipe()
            to_close.extend(ends)
            return ends

        def keep(descriptor: int, events: int) -> int:
            to_close.remove(descriptor)
            self._poller.register(descriptor, events)
            return descriptor

        try:
            child_stdin, stdin = new_pipe()
            stderr, child_stderr = new_pipe()
            if len(self._unwritten_payload) <= select.PIPE_BUF:  # this write cannot block
                written = os.write(stdin, self._unwritten_payload)
                self._unwritten_payload = self._unwritten_payload[written:]
            stdout = child_stdout = None
            if self._hands_on or self._job._is_tracked:
                stdout, child_stdout = new_pipe()
            process = spawn(stdin=child_stdin, stdout=child_stdout, stderr=child_stderr)
            if stdout is not None:
                self._stdout_pipe = keep(stdout, select.POLLIN)
            self._stderr_pipe = keep(stderr, select.POLLIN)
            if self._unwritten_payload:
                os.set_blocking(stdin, False)
                self._stdin_pipe = keep(stdin, select.POLLOUT)
            return process
        finally:
            for descriptor in to_close:
                os.close(descriptor)

    @property
    def is_writing_stdin(self) -> bool:
        """Whether some process still has the job's stdin open, and payload is left to write."""
        return self._stdin_pipe is not None

    @property
    def is_stdout_too_large(self) -> bool:
        """Whether the output is to be handed on, and exceeds the limit of a payload."""
        return self._hands_on and len(self.stdout) > MAX_PAYLOAD_BYTES

    def is_any_open(self) -> bool:
        return self.is_writing_stdin or self._is_output_open()

    def _is_output_open(self) -> bool:
        return self._stderr_pipe is not None or self._stdout_pipe is not None

    def transfer_for(self, milliseconds: int) -> None:
        """Serve the pipes for about this long."""
        deadline = time.monotonic() + milliseconds / 1000
        while self.transfer_once(milliseconds) and time.monotonic() < deadline:
            pass

    def transfer_once(self, timeout_ms: int) -> bool:
        """Do one read or write on each pipe that is ready. Returns whether any pipe was ready."""
        ready = self._poller.poll(timeout_ms)
        for pipe, _ in ready:
            if pipe == self._stdin_pipe:
                self._write_payload(pipe)
            elif pipe == self._stdout_pipe:
                self._on_stdout(os.read(pipe, MAX_CHUNK_BYTES))
            elif data := os.read(pipe, MAX_CHUNK_BYTES):
                self.stderr_tail = (self.stderr_tail + data)[-STDERR_BYTES_KEPT:]
                self._log_stderr(data)
            else:
                self._close_stderr()
        return bool(ready)

    def close(self) -> None:
        """Read the output that is left, and close the pipes.

        Call this only after the job's processes have ended. A process that is still reading stdin
        would mistake a partly written payload for the whole payload.
        """
        self._close_stdin()
        for _ in range(_MAX_FINAL_READS):
            if not (self._is_output_open() and self.transfer_once(timeout_ms=0)):
                break
        self._close_stderr()
        self._close_stdout()
        if self.stderr_tail and not self.stderr_tail.endswith(b"\n"):
            self._log_stderr(b"\n")  # so that the next event begins on a new line

    def _write_payload(self, pipe: int) -> None:
        try:
            written = os.write(pipe, self._unwritten_payload[:_MAX_WRITE_BYTES])
        except BlockingIOError:
            return
        except BrokenPipeError:  # the job has closed its stdin, so discard the rest
            written = len(self._unwritten_payload)
        self._unwritten_payload = self._unwritten_payload[written:]
        if not self._unwritten_payload:
            self._close_stdin()

    def _on_stdout(self, data: bytes) -> None:
        """Capture a chunk of stdout, and copy it. An empty chunk is the end of the output."""
        self.stdout += data
        if self._hands_on:
            del self.stdout[MAX_PAYLOAD_BYTES + 1 :]
        else:
            del self.stdout[: -(MAX_RESULT_BYTES + 1)]
        if self._copies_stdout:
            self._copy_to_worker_stdout(data)
        # A job that goes on writing then gets SIGPIPE, as it would in a shell's pipeline.
        if not data or self.is_stdout_too_large:
            self._close_stdout()

    def _copy_to_worker_stdout(self, data: bytes) -> None:
        """Wait for a slow reader, unless the job is cancelled.

        After a write error nothing more is copied, but the job's result is still captured.
        """
        unwritten = memoryview(data)
        writable = select.poll()
        writable.register(WORKER_STDOUT, select.POLLOUT)
        try:
            while unwritten and (not self._job._cancellation or writable.poll(0)):
                if writable.poll(POLL_MS):
                    with suppress(BlockingIOError):
                        written = os.write(WORKER_STDOUT, unwritten[: select.PIPE_BUF])
                        unwritten = unwritten[written:]
        except OSError as error:
            self._copies_stdout = False
            self._on_stdout_error(error)
            return
        if unwritten:  # the job was cancelled, and this part of its output is lost
            self.was_job_stopped = True

    def _log_stderr(self, data: bytes) -> None:
        self._log.job_stderr(data, must_not_wait=lambda: self.was_job_stopped)

    def _close_stdin(self) -> None:
        self._close_pipe(self._stdin_pipe)
        self._stdin_pipe = None

    def _close_stdout(self) -> None:
        self._close_pipe(self._stdout_pipe)
        self._stdout_pipe = None

    def _close_stderr(self) -> None:
        self._close_pipe(self._stderr_pipe)
        self._stderr_pipe = None

    def _close_pipe(self, pipe: int | None) -> None:
        if pipe is not None:
            self._poller.unregister(pipe)
            os.close(pipe)
