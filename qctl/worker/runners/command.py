"""Runs jobs that are commands: one new process for each job."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from qctl import tracing
from qctl.format.hand_on import HandOnMessages
from qctl.redaction import redacted_tail
from qctl.worker import sessions, signals
from qctl.worker.consumer import QueueConsumer
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import REASON_TAIL_BYTES, Job, JobOutcome, JobProgress
from qctl.worker.orphan_killer import OrphanKiller
from qctl.worker.runners import exits
from qctl.worker.runners.job_pipes import JobPipes
from qctl.worker.runners.process import JobProcesses
from qctl.worker.runners.program import Program, job_environment
from qctl.worker.runners.progress import ProgressFiles
from qctl.worker.runners.threaded import ThreadedRunner

_EXIT_FAIL_FOR_GOOD = 65  # EX_DATAERR
_EXIT_SNOOZE = 75  # EX_TEMPFAIL
_MAX_VARIABLE_BYTES = 4096
_START_CHECK_SECONDS = 0.05


class CommandRunner(ThreadedRunner):
    """Each job's thread starts the command, serves its pipes, and waits for all its processes."""

    def __init__(self, dispatcher: Dispatcher, program: Program) -> None:
        super().__init__(dispatcher)
        self._program = program
        self._environments = [_base_environment(consumer) for consumer in dispatcher.consumers]
        # A job must start with no signal ignored or blocked. In the main thread,
        # `signals.handlers_installed` has ensured that. Otherwise the child has to reset them, with
        # a `preexec_fn`. That is avoided where possible, because it needs fork instead of vfork.
        ignored = signals.ignored_signals()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._preexec_fn = partial(signals.reset_for_exec, ignored) if ignored or blocked else None
        self._progress_files = ProgressFiles()
        self._orphan_killer = OrphanKiller(self._progress_files.folder)
        self._processes: dict[Job, JobProcesses] = {}  # each job's thread adds and removes its own
        self._may_start_jobs = threading.Event()  # cleared while the worker is suspended
        self._may_start_jobs.set()

    def run_job(self, job: Job) -> JobOutcome:
        if not_run := self._dispatcher.begin_job(job):
            return not_run
        log = self._dispatcher.log
        hands_on = self._dispatcher.options.next_queue is not None
        pipes = JobPipes(job, log, hands_on, self._on_stdout_error)
        processes = self._processes[job] = JobProcesses(job, log, pipes)
        try:
            if not_run := self._start_command(job, processes):
                return not_run
            processes.wait_for_exit()
            processes.clean_up()
            if processes.killed_programs:
                log.about(job, "killed", reason=_describe_killed(processes))
            self._orphan_killer.forget(processes.pid)
        finally:
            del self._processes[job]
        return self._outcome(job, processes)

    def _on_stdout_error(self, error: OSError) -> None:
        """A job's output could not be copied to the worker's own stdout."""
        if isinstance(error, BrokenPipeError):
            self._dispatcher.threads.fail(error)
        else:
            self._dispatcher.log.event("dropped", count=1)

    def _start_command(self, job: Job, processes: JobProcesses) -> JobOutcome | None:
        """Return None if the command was started, and otherwise the job's outcome."""
        # An id from a producer other than qctl may be of any length, and may contain NUL bytes.
        id = job.id.encode().replace(b"\0", b"")[:_MAX_VARIABLE_BYTES]
        environment = self._environments[job._consumer_index] | {
            b"QCTL_ID": id,
            b"QCTL_KEY": (job.key or "").encode()[:_MAX_VARIABLE_BYTES],
            b"QCTL_ATTEMPT": b"%d" % job.attempt,
            b"QCTL_PROGRESS": os.fsencode(self._progress_files.path(job)),
        }
        if job.traceparent:
            environment[tracing.VARIABLE.encode()] = job.traceparent.encode()
        spawn = partial(
            self._orphan_killer.start,
            self._program.words,
            environment,
            executable=self._program.path,
            preexec_fn=self._preexec_fn,
        )
        while True:
            with processes.start_lock:
                if self._dispatcher.threads.ended.is_set() or job._cancellation == "lost":
                    return JobOutcome(job._cancellation or "shutdown")
                if self._may_start_jobs.is_set():
                    try:
                        processes.start(spawn)
                    except OSError as error:
                        return JobOutcome("unstarted", f"cannot start the job: {error.strerror}")
                    return None
            self._may_start_jobs.wait()

    def _outcome(self, job: Job, processes: JobProcesses) -> JobOutcome:
        """Decide the outcome of a job, all of whose processes have ended."""
        exit_code = processes.exit_code
        pipes = processes.pipes
        next_queue = self._dispatcher.options.next_queue
        if processes.had_background_processes:
            # The signal that stopped the worker may also have killed those processes.
            since_stop = time.monotonic() - self._dispatcher.threads.stopping_since
            if 0 <= since_stop < exits.SIGNAL_LAG_SECONDS:
                return JobOutcome("shutdown")
        # With too much output, the exit code may only reflect that the worker closed the pipe.
        # `_success_outcome` then fails the job with the real reason.
        if (exit_code == 0 or pipes.is_stdout_too_large) and not processes.was_stopped:
            if next_queue is not None:
                # A command hands on a single message, so the message always keeps the job's id.
                # Leaving out the id here turns off the suffixes such as "#1".
                job._next_messages = HandOnMessages(job.queue)
            return job._success_outcome(bytes(pipes.stdout), next_queue)
        detail = redacted_tail(pipes.stderr_tail, REASON_TAIL_BYTES).strip()
        if processes.was_stopped:
            if processes.killed_programs:
                detail = f"{detail}\n{_describe_killed(processes)}".strip()
            cause = job._cancellation or job._seen_cancellation or "shutdown"
            return JobOutcome(cause, detail=detail)
        return self._failure_outcome(exit_code, detail)

    def _failure_outcome(self, exit_code: int | None, detail: str) -> JobOutcome:
        """Decide the outcome of a command that ended by itself, and not with exit code 0."""
        threads = self._dispatcher.threads
        cause = exits.describe(exit_code)
        if exit_code is None:
            return JobOutcome("retry", cause, detail)
        if exit_code == _EXIT_SNOOZE and self._program.snooze_seconds is not None:
            return JobOutcome("snooze", delay=self._program.snooze_seconds)
        if exit_code == _EXIT_FAIL_FOR_GOOD:
            return JobOutcome("fail", cause, detail)
        if self._dispatcher.options.next_queue is None and exits.stop_if_stdout_is_closed(threads):
            return JobOutcome("shutdown")
        if exits.is_from_shutdown_signal(exit_code):
            # If the worker gets a stop signal too, the job is not at fault, and is released.
            deadline = time.monotonic() + exits.SIGNAL_LAG_SECONDS
            while not threads.is_stopping and time.monotonic() < deadline:
                time.sleep(0.01)
            if threads.is_stopping:
                return JobOutcome("shutdown")
        return JobOutcome("retry", cause, detail)

    def stop(self, job: Job, force: bool) -> bool:
        processes = self._processes.get(job)
        if not processes or not processes.pid:
            return False
        return processes.stop(force)

    @contextmanager
    def jobs_suspended(self) -> Iterator[None]:
        self._may_start_jobs.clear()
        try:
            for _ in range(2):  # a job may have made a new process group during the first search
                self._signal_all_jobs(signal.SIGSTOP)
            yield
        finally:
            self._signal_all_jobs(signal.SIGCONT)
            self._may_start_jobs.set()

    def _signal_all_jobs(self, signal_number: int) -> None:
        for processes in self._processes.copy().values():
            while not processes.start_lock.acquire(timeout=_START_CHECK_SECONDS):
                _continue_starting_commands()
            try:
                if processes.pid:
                    sessions.signal_groups(processes.live_groups(), signal_number)
            finally:
                processes.start_lock.release()

    def progress(self, job: Job) -> JobProgress | None:
        self._progress_files.update_progress(job)
        return job._progress

    def tick(self) -> None:
        self._progress_files.remove_stale_files(self._processes)
        self._orphan_killer.restart_watcher_if_dead()

    def close(self) -> None:
        super().close()
        for processes in self._processes.copy().values():
            processes.was_stopped = True  # so that a job is never acked after this kill
        self._signal_all_jobs(signal.SIGKILL)
        self._orphan_killer.close()
        self._progress_files.close()


def _base_environment(consumer: QueueConsumer) -> dict[bytes, bytes]:
    """Return the environment variables that are the same for all jobs of a queue."""
    environment = job_environment(consumer.store.transport.settings)
    environment[b"QCTL_QUEUE"] = consumer.name.encode()
    return environment


def _continue_starting_commands() -> None:
    """Continue each process that Ctrl-Z has stopped between its fork and its `setsid`.

    The thread that is starting the command waits for the exec, and would wait for ever. Blocking
    the signal for that moment would need a `preexec_fn`, which slows every job.
    """
    import psutil

    worker = psutil.Process()
    for process in worker.children():
        with suppress(psutil.Error):
            if process.status() == psutil.STATUS_STOPPED and process.cmdline() == worker.cmdline():
                process.resume()


def _describe_killed(processes: JobProcesses) -> str:
    return f"still running after the command had exited: {', '.join(processes.killed_programs)}"
