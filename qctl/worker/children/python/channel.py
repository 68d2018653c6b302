"""The child's ends of the pipes to the worker, and the jobs that arrive through those pipes."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from qctl.format.envelope import Envelope
from qctl.text import write_all
from qctl.worker.children import ANSWER_DESCRIPTOR
from qctl.worker.children.python import messages
from qctl.worker.job import PLAIN_SUCCESS, Job, JobOutcome

_STDIN = 0

_logger = logging.getLogger("qctl.worker")


class Channel:
    """Moves the pipes to private descriptors, so that no job can read or write them by accident."""

    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(_STDIN), "rb")
        self._answers = os.dup(ANSWER_DESCRIPTOR)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, _STDIN)
        os.dup2(null, ANSWER_DESCRIPTOR, inheritable=False)
        os.close(null)
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def send(self, kind: int, job_number: int = 0, value: object = None) -> None:
        if os.getpid() == self._pid:  # a process that a job has forked must not answer
            line = messages.encode((kind, job_number, value))
            with self._lock:
                write_all(self._answers, line)

    def new_job(self, request: tuple[Any, ...]) -> "ChildJob":
        """Make the job of a `messages.RUN`."""
        _, number, queue, envelope, attempt, is_tracked = request
        job = ChildJob.__new__(ChildJob)._initialize(
            queue, Envelope(*envelope), attempt, receipt=""
        )
        job.number = number
        job._is_tracked = is_tracked
        job._channel = self
        return job

    def send_outcome(self, job: "ChildJob", outcome: JobOutcome) -> None:
        """Flush the job's output first, because the child may be killed at any later time."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        self.send(messages.ENDED, job.number, None if outcome is PLAIN_SUCCESS else outcome)


class ChildJob(Job):
    __slots__ = ("_channel", "number")
    _channel: Channel
    number: int

    def progress(self, text: str) -> None:
        super().progress(text)
        assert self._progress
        self._channel.send(messages.PROGRESS, self.number, self._progress[1])


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the child if serving a job fails. The worker would otherwise wait for ever."""
    try:
        yield
    except BaseException:
        try:
            traceback.print_exc()
        finally:
            os._exit(os.EX_SOFTWARE)


def log_traceback(heading: str, error: BaseException) -> None:
    """Without a logging configuration, Python prints the traceback on stderr."""
    _logger.error("%s", heading, exc_info=error)
