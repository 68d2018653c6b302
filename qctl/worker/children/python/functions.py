"""Serves jobs in a child whose handler is a plain function."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from types import FrameType

from qctl.text import write_all
from qctl.worker.children.python import messages
from qctl.worker.children.python.channel import Channel, ChildJob, exit_on_error
from qctl.worker.job import Job
from qctl.worker.runners.exits import EXIT_SIGNAL_BASE
from qctl.worker.runners.handler_outcome import OutcomeClassifier

Handler = Callable[[Job], object]

_STDERR = 2
_EXIT_AFTER_SIGTERM = EXIT_SIGNAL_BASE + signal.SIGTERM


def serve_in_main_thread(
    channel: Channel, handler: Handler, classifier: OutcomeClassifier, context: Context
) -> None:
    """Run one job at a time. The worker stops a job with SIGTERM, which also ends the child.

    The signal raises `SystemExit` in the job, so that the job's `finally` blocks run.
    """
    job: ChildJob | None = None

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if job:
            job._cancellation = job._seen_cancellation = "shutdown"
            _print_where_stopped(job, frame)
        sys.exit(_EXIT_AFTER_SIGTERM)

    signal.signal(signal.SIGTERM, on_sigterm)
    for line in channel.requests:
        job = channel.new_job(messages.decode(line))
        outcome = classifier.run_function(handler, job, context)
        if job._cancellation:
            sys.exit(_EXIT_AFTER_SIGTERM)
        channel.send_outcome(job, outcome)
        job = None


def _print_where_stopped(job: Job, frame: FrameType | None) -> None:
    """The end of stderr becomes the reason, so the reason of a timeout shows where the job hung."""
    frames = traceback.extract_stack(frame)
    # Leave out qctl's own frames, which end with the call of the handler.
    while len(frames) > 1 and frames.pop(0).name != OutcomeClassifier.run_function.__name__:
        pass
    text = f"The job was stopped here (id {job.id!r}):\n{''.join(frames.format())}"
    with suppress(OSError):  # `sys.stderr` will not do, since the signal may interrupt its write
        write_all(_STDERR, text.encode(errors="replace"))


def serve_in_threads(
    channel: Channel, handler: Handler, classifier: OutcomeClassifier, context: Context, slots: int
) -> None:
    """Run each job in one of `slots` threads. A job that ignores a stop ends with the process."""
    waiting_jobs: SimpleQueue[ChildJob] = SimpleQueue()
    jobs: dict[int, ChildJob] = {}

    def run_next_job() -> None:
        job = waiting_jobs.get()
        outcome = classifier.run_function(handler, job, context)
        del jobs[job.number]
        channel.send_outcome(job, outcome)

    def job_loop() -> None:
        with exit_on_error():
            while True:
                run_next_job()

    for _ in range(slots):
        threading.Thread(target=job_loop, name="qctl-job", daemon=True).start()
    for line in channel.requests:
        request = messages.decode(line)
        if request[0] == messages.RUN:
            job = channel.new_job(request)
            jobs[job.number] = job
            waiting_jobs.put(job)
        else:
            _, number, cancellation = request
            if stopped_job := jobs.get(number):
                stopped_job._cancellation = cancellation
            channel.send(messages.STOP_RECEIVED)
