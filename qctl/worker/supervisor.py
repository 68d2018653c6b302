"""Starts a worker's threads, stops overdue jobs, and shuts the worker down in order."""

import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict

from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError, Wedged, attach_partial
from qctl.worker import background_loops, signals, totals
from qctl.worker.consumer import QueueConsumer
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import (
    KILL_AFTER_SECONDS,
    NEVER_STARTED,
    STOP_WITHIN_SECONDS,
    Cancellation,
    Job,
    JobOutcome,
)
from qctl.worker.log import WorkerLog
from qctl.worker.options import WorkerOptions
from qctl.worker.outbox_forwarder import OutboxForwarder
from qctl.worker.runners import Runner
from qctl.worker.status_reporter import FINAL_REPORT_SECONDS, StatusReporter
from qctl.worker.threads import WorkerThreads
from qctl.worker.totals import Totals

# How long a shutdown goes on after the grace, to stop the last jobs and settle their claims.
_SETTLE_WITHIN_SECONDS = STOP_WITHIN_SECONDS + 0.5
_FINAL_FORWARD_SECONDS = 3.0  # how long a shutdown waits for the outboxes to be forwarded
_EXTRA_ABANDONED_JOBS = 4  # the worker gives up at `concurrency` plus this many abandoned jobs
# Stop signals this close together count as one. timeout(1) sends its signal twice, and a wrapper
# program may forward a Ctrl-C that the worker has already received.
_DUPLICATE_SIGNAL_SECONDS = 0.25
_BUSY_CHECK_SECONDS = 0.05  # between the supervisor's checks, while jobs run or the worker stops
_IDLE_CHECK_SECONDS = 0.2
_ALWAYS_LOGGED_TOTALS = ("acked", "retried", "failed", "quarantined")


class Supervisor:
    """Supervises one run of a worker, in the thread that calls `run`.

    While the worker runs, that thread never waits for the log or for a job, and waits for Redis
    only briefly after Ctrl-Z. So it can enforce deadlines whatever else hangs. All times are
    monotonic.
    """

    _runner: Runner

    def __init__(self, stores: Sequence[Store], options: WorkerOptions, log: WorkerLog) -> None:
        self._options = options
        self._log = log
        self._threads = WorkerThreads()
        self._dispatcher = Dispatcher(stores, options, log, self._threads)
        self._run_once = threading.Lock()  # acquired by the first `run`, and never released
        self._stop_requested_at = math.inf  # the grace counts from here
        self._stop_signal: int | None = None  # the signal that stopped the worker
        self._duplicate_signals_until = 0.0
        self._has_logged_stopping = False
        self._skips_grace = False
        self._must_suspend = False
        self._asked_to_stop_at: dict[Job, float] = {}
        # The worker waits briefly for these threads at its end, so that none writes afterwards.
        self._writing_threads: list[threading.Thread] = []
        self._forwarder_threads: dict[QueueConsumer, threading.Thread] = {}
        self._missing_queue_threads: dict[QueueConsumer, threading.Thread] = {}

    def stop(self) -> None:
        """Begin the shutdown. A second call skips the grace.

        This takes no lock, so it is safe in a signal handler.
        """
        self._skips_grace = self._stop_requested_at < math.inf
        self._stop_requested_at = min(self._stop_requested_at, time.monotonic())
        self._threads.stop()

    def _is_stop_requested(self) -> bool:
        return self._stop_requested_at < math.inf

    def recheck_limits(self) -> None:
        """Dispatch now on each queue that is waiting out a limit, which the caller has lifted."""
        for consumer in self._dispatcher.consumers:
            if consumer.is_on_limit_timer:
                self._dispatcher.wake(consumer)

    def _on_stop_signal(self, signal_number: int) -> None:
        now = time.monotonic()
        if self._stop_requested_at == math.inf:
            self._duplicate_signals_until = now + _DUPLICATE_SIGNAL_SECONDS
            self._stop_signal = signal_number
            self.stop()
        # SIGHUP never counts as a second signal. A closing terminal and its shell each send one,
        # and systemd can send one after SIGTERM.
        elif now >= self._duplicate_signals_until and signal_number != signal.SIGHUP:
            self.stop()

    def _on_suspend_signal(self, signal_number: int) -> None:
        self._must_suspend = True
        self._threads.supervisor_wakeup.notify()

    def run(self, make_runner: Callable[[Dispatcher], Runner], has_processes: bool) -> Totals:
        """Run the worker to its end. `has_processes` is true if jobs are separate processes."""
        if not self._run_once.acquire(blocking=False):
            raise InvalidInput("a worker runs only once")
        on_suspend = self._on_suspend_signal if has_processes else None
        with signals.handlers_installed(self._on_stop_signal, on_suspend):
            self._threads.start(self._log.write_loop)
            try:
                with closing(make_runner(self._dispatcher)) as self._runner:
                    self._wait_for_runner()
                    self._work()
                return self._report_totals()
            finally:
                self._log.close(must_hurry=self._is_stop_requested)
                # Keep the handlers a little longer, or a duplicate signal would kill the process.
                time.sleep(max(0, self._duplicate_signals_until - time.monotonic()))

    def _report_totals(self) -> Totals:
        """Log the totals. Return them, or raise the worker's error with them as its `partial`."""
        consumers = self._dispatcher.consumers
        error = self._threads.error
        result = totals.local_totals(consumers, self._stop_signal)
        if self._options.is_finite and not error:
            was_stopped = self._is_stop_requested() and not self._dispatcher.is_drained
            try:
                result = totals.add_queue_state(
                    result, consumers, self._options, was_stopped, self._log
                )
            except QctlError as final_check_error:
                error = final_check_error
                result = final_check_error.partial
        fields = {
            name: value
            for name, value in asdict(result).items()
            if value or name in _ALWAYS_LOGGED_TOTALS
        }
        self._log.event("stopped", **fields)
        if error:
            with attach_partial(result):
                raise error
        return result

    def _wait_for_runner(self) -> None:
        """Wait until the runner is ready or the worker is stopped. Raises the runner's error."""
        threads = self._threads
        while not (self._runner.is_ready() or threads.is_stopping):
            if self._must_suspend:
                self._suspend()
            self._runner.tick()
            threads.supervisor_wakeup.wait(_IDLE_CHECK_SECONDS)
        if threads.error:
            with attach_partial(Totals()):
                raise threads.error

    def _work(self) -> None:
        """Start each queue's threads, supervise the jobs, and end the threads."""
        dispatcher = self._dispatcher
        threads = self._threads
        concurrency = self._options.concurrency
        lease = self._options.lease
        dispatcher.start_jobs = self._runner.start
        dispatcher.on_queue_absent = self._report_missing_queue_once
        for consumer in dispatcher.consumers:
            self._log.event("ready", consumer.name, concurrency=concurrency, lease=lease)
        reporter = StatusReporter(dispatcher, self._runner)
        try:
            for consumer in dispatcher.consumers:
                self._writing_threads.append(threads.start(reporter.report_loop, consumer))
                forwarder = OutboxForwarder(dispatcher, consumer)
                self._forwarder_threads[consumer] = threads.start(forwarder.run)
                threads.start(dispatcher.dispatch_loop, consumer)
                threads.start(background_loops.listen_loop, dispatcher, consumer)
                threads.start(background_loops.heartbeat_loop, dispatcher, consumer)
                self._writing_threads += (
                    threads.start(background_loops.sweep_loop, dispatcher, consumer),
                    threads.start(consumer.schedule_firer.run, threads),
                )
            self._supervise()
        finally:
            self._end()

    def _report_missing_queue_once(self, consumer: QueueConsumer) -> None:
        if consumer not in self._missing_queue_threads:
            self._missing_queue_threads[consumer] = self._threads.start(
                background_loops.report_missing_queue, self._dispatcher, consumer
            )

    def _supervise(self) -> None:
        """The supervisor's loop. Returns when all is settled, or a shutdown has run out of time."""
        dispatcher = self._dispatcher
        threads = self._threads
        grace = self._options.grace
        while not dispatcher.is_done():
            if self._must_suspend:
                self._suspend()
            if threads.is_stopping and self._stop_requested_at == math.inf:  # a thread has failed
                self.stop()
            now = time.monotonic()
            self._log_stopping(now)
            if self._skips_grace and self._stop_requested_at + grace > now:
                self._stop_requested_at = now - grace
            grace_ends_at = self._stop_requested_at + grace
            if now > grace_ends_at + _SETTLE_WITHIN_SECONDS:
                return
            self._stop_overdue_jobs(now, grace_ends_at)
            self._runner.tick()
            # Nothing else wakes a dispatch that was put off by a backoff, a slow log or slow queue.
            dispatcher.request_dispatch()
            is_busy = dispatcher.running or threads.is_stopping
            threads.supervisor_wakeup.wait(_BUSY_CHECK_SECONDS if is_busy else _IDLE_CHECK_SECONDS)

    def _log_stopping(self, now: float) -> None:
        """Log "stopping" once, but not while a signal would still count as a duplicate.

        So a signal that a user sends after seeing the event always counts as the second signal.
        """
        is_due = self._is_stop_requested() and now > self._duplicate_signals_until
        if is_due and not self._has_logged_stopping:
            self._has_logged_stopping = True
            self._log.event("stopping", running=len(self._dispatcher.running))

    def _stop_overdue_jobs(self, now: float, grace_ends_at: float) -> None:
        """Stop each job that has to end: first ask it, then force it, and finally abandon it.

        `grace_ends_at` is infinite unless the worker is shutting down.
        """
        options = self._options
        margin = options.outage_margin
        asked_to_stop_at: dict[Job, float] = {}
        for job in self._dispatcher.running.copy():
            lease_left = math.inf
            if options.stops_in_outage(job):
                lease_left = job._renewed_at + options.lease - now
            is_lease_ending = lease_left < margin
            if job._cancellation == "outage" and not is_lease_ending and not job._seen_cancellation:
                job._cancellation = None  # the lease was renewed before the job noticed
                continue
            if job not in self._asked_to_stop_at:
                cause = self._cause_to_stop(job, now, grace_ends_at, is_lease_ending)
                if cause and job._cancellation != "lost":
                    job._cancellation = cause
                if not (job._cancellation and self._runner.stop(job, force=False)):
                    continue
            asked_at = asked_to_stop_at[job] = self._asked_to_stop_at.get(job, now)
            if now - asked_at > KILL_AFTER_SECONDS or lease_left < margin / 3:
                self._runner.stop(job, force=True)
            if now > min(asked_at + options.abandon_after, grace_ends_at + STOP_WITHIN_SECONDS):
                self._abandon(job)
        self._asked_to_stop_at = asked_to_stop_at  # without the jobs that have ended

    def _cause_to_stop(
        self, job: Job, now: float, grace_ends_at: float, is_lease_ending: bool
    ) -> Cancellation | None:
        if now >= grace_ends_at:
            return "shutdown"
        if is_lease_ending:
            return "outage"
        timeout = self._options.job_timeout
        if timeout and self._runner.seconds_run(job, now) > timeout:
            return "timeout"
        return None

    def _abandon(self, job: Job) -> None:
        """Free the slot of a job that cannot be stopped, and settle its message."""
        cause = job._cancellation or "shutdown"
        outcome = JobOutcome(cause, detail="it would not stop")
        if not job._has_started and cause == "timeout":
            outcome = NEVER_STARTED
        elif job._has_started and job.key is not None:
            # A failure blocks the ordering key, so that no successor runs beside this job.
            outcome = JobOutcome("fail", cause, "it would not stop, and may still be running")
        if not self._dispatcher.finish_job(job, outcome, abandon=True):
            return
        self._runner.abandon(job)
        self._log.about(job, "abandoned", reason=cause)
        count = len(self._dispatcher.abandoned)
        has_too_many = count >= self._options.concurrency + _EXTRA_ABANDONED_JOBS
        if has_too_many and not self._threads.is_stopping:
            self._threads.fail(
                Wedged(
                    f"{count} jobs would not stop, and are still running",
                    "Their messages are settled. Restart this process to end those jobs. Then make "
                    "the handler check job.cancelled, or pass processes to run it in children.",
                )
            )

    def _suspend(self) -> None:
        """Handle Ctrl-Z: suspend the jobs, and then the worker itself.

        Leases may expire meanwhile. So when the worker is continued, it first renews its claims,
        and kills the jobs whose claims are gone. Only then do the other jobs continue.
        """
        with self._runner.jobs_suspended():
            began_at = time.monotonic()
            signals.suspend_this_process()
            seconds = time.monotonic() - began_at
            self._must_suspend = False
            self._asked_to_stop_at = {
                job: asked_at + seconds for job, asked_at in self._asked_to_stop_at.items()
            }
            self._log.event("suspended", seconds=round(seconds, 3))
            for consumer in self._dispatcher.consumers:
                with suppress(QctlError):
                    background_loops.renew_leases(consumer, timeout=1.0)
            for job in self._dispatcher.running.copy():
                job._started_at += seconds  # the suspension does not count toward the timeout
                if job._cancellation == "lost":
                    self._runner.stop(job, force=True)
            self._stop_overdue_jobs(time.monotonic(), grace_ends_at=math.inf)

    def _end(self) -> None:
        """End the queues' threads, and wait briefly for the last forwards, sweeps and reports."""
        self._threads.is_stopping = True
        for thread in self._missing_queue_threads.copy().values():
            thread.join(2 * background_loops.NAME_SEARCH_SECONDS)
        self._threads.ended.set()
        self._log_stopping(now=math.inf)
        for consumer in self._dispatcher.consumers:
            consumer.dispatch_wakeup.notify()
            consumer.listen_wakeup.notify()
            consumer.forwarder_wakeup.notify()
            consumer.schedule_firer.wakeup.notify()
            for job in consumer.claimed_jobs.copy().values():
                self._log.about(job, "unsettled", reason="returns with its lease")
        deadline = time.monotonic() + _FINAL_FORWARD_SECONDS
        for consumer, thread in self._forwarder_threads.items():
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                self._log.event("unmoved", consumer.name, error="the rest is left for a sweep")
        deadline = time.monotonic() + FINAL_REPORT_SECONDS
        for thread in self._writing_threads:
            thread.join(max(0, deadline - time.monotonic()))
