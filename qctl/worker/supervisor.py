"""Starts a worker's threads, stops overdue jobs, and brings it all to an orderly end."""

import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict

from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError, Wedged, keeping
from qctl.worker import background_loops, signals, totals
from qctl.worker.consumer import Lane
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import KILL_AFTER, NEVER_STARTED, STOP_WITHIN, Cancellation, Job, Outcome
from qctl.worker.log import Log
from qctl.worker.options import Rules
from qctl.worker.outbox_forwarder import Relay
from qctl.worker.runners import Runner
from qctl.worker.status_reporter import LAST_WORD_SECONDS, Presence
from qctl.worker.threads import Threads
from qctl.worker.totals import Totals

_SETTLE_AFTER = STOP_WITHIN + 0.5
_LAST_DELIVERY = 3.0  # seconds that a worker's end waits for its outbox
_SPARE_THREADS = 4  # abandoned jobs that a worker bears, beyond one a slot
_ONE_SIGNAL = 0.25  # seconds: timeout(1) sends its signal twice, and wrappers pass on Ctrl-C


class Supervisor:
    """Its thread waits for neither the log nor a job, and for Redis only briefly after Ctrl-Z."""

    _runner: Runner

    def __init__(self, stores: Sequence[Store], rules: Rules, log: Log) -> None:
        self._rules, self._log, self._threads = rules, log, Threads()
        self._dispatcher = Dispatcher(stores, rules, log, self._threads)
        self._has_run = threading.Lock()
        self._stopped_at = math.inf
        self._signal: int | None = None  # the one that stopped the worker
        self._quiet_until = 0.0  # more signals count as the first
        self._has_announced = False
        self._skips_grace = False
        self._must_suspend = False
        self._asked: dict[Job, float] = {}  # when each was asked to stop
        self._reporters: list[threading.Thread] = []
        self._relays: dict[Lane, threading.Thread] = {}
        self._searches: dict[Lane, threading.Thread] = {}

    def stop(self) -> None:
        """Safe in a signal handler: it takes no lock."""
        self._skips_grace = self._stopped_at < math.inf
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._threads.stop()

    def look_now(self) -> None:
        """A limit that it sleeps for has been lifted."""
        for lane in self._dispatcher.lanes:
            if lane.is_timing:
                self._dispatcher.wake(lane)

    def _on_stop_signal(self, number: int) -> None:
        now = time.monotonic()
        if self._stopped_at == math.inf:
            self._quiet_until, self._signal = now + _ONE_SIGNAL, number
            self.stop()
        # A closing terminal and its shell each send SIGHUP, and systemd can add one to SIGTERM.
        elif now >= self._quiet_until and number != signal.SIGHUP:
            self.stop()

    def _on_suspend_signal(self, number: int) -> None:
        self._must_suspend = True
        self._threads.supervisor.ring()

    def run(self, new_runner: Callable[[Dispatcher], Runner], has_processes: bool) -> Totals:
        if not self._has_run.acquire(blocking=False):
            raise InvalidInput("a worker runs only once")
        on_suspend = self._on_suspend_signal if has_processes else None
        with signals.handled(self._on_stop_signal, on_suspend):
            self._threads.start(self._log.serve)
            try:
                with closing(new_runner(self._dispatcher)) as self._runner:
                    self._work()
                return self._conclude()
            finally:
                self._log.close(must_end=lambda: self._stopped_at < math.inf)
                # The twin of a signal must still find its handler.
                time.sleep(max(0, self._quiet_until - time.monotonic()))

    def _conclude(self) -> Totals:
        """Log the totals. Return them, or raise the worker's error with them as its `partial`."""
        lanes, error = self._dispatcher.lanes, self._threads.error
        result = totals.of_jobs(lanes, self._signal)
        if self._rules.is_finite and not error:
            was_stopped = self._stopped_at < math.inf and not self._dispatcher.is_finished
            try:
                result = totals.confirmed(result, lanes, self._rules, was_stopped, self._log)
            except QctlError as failure:
                error, result = failure, failure.partial
        always = "acked", "retried", "failed", "quarantined"
        counts = {name: n for name, n in asdict(result).items() if n or name in always}
        self._log.event("stopped", **counts)
        if error:
            with keeping(result):
                raise error
        return result

    def _work(self) -> None:
        dispatcher, rules = self._dispatcher, self._rules
        dispatcher.start_jobs, dispatcher.on_absent = self._runner.start, self._search
        for lane in dispatcher.lanes:
            self._log.event("ready", lane.name, concurrency=rules.concurrency, lease=rules.lease)
        presence = Presence(dispatcher, self._runner)
        try:
            for lane in dispatcher.lanes:
                self._reporters.append(self._threads.start(presence.keep, lane))
                self._relays[lane] = self._threads.start(Relay(dispatcher, lane).run)
                self._threads.start(dispatcher.serve, lane)
                for work in (
                    background_loops.listen,
                    background_loops.heartbeat,
                    background_loops.sweep,
                ):
                    self._threads.start(work, dispatcher, lane)
            self._watch()
        finally:
            self._end()

    def _search(self, lane: Lane) -> None:
        if lane not in self._searches:
            self._searches[lane] = self._threads.start(
                background_loops.report_absence, self._dispatcher, lane
            )

    def _watch(self) -> None:
        dispatcher, threads = self._dispatcher, self._threads
        while not dispatcher.is_through():
            if self._must_suspend:
                self._suspend()
            if threads.is_stopping and self._stopped_at == math.inf:
                self.stop()
            now = time.monotonic()
            self._announce(now)
            if self._skips_grace and self._stopped_at + self._rules.grace > now:
                self._stopped_at = now - self._rules.grace
            cut_off = self._stopped_at + self._rules.grace
            if now > cut_off + _SETTLE_AFTER:
                return
            self._enforce(now, cut_off)
            self._runner.keep_up()
            dispatcher.prompt()  # for what had to wait: a back-off, a slow log, a slow queue
            threads.supervisor.wait(0.05 if dispatcher.running or threads.is_stopping else 0.2)

    def _announce(self, now: float) -> None:
        """Not before the quiet time is over, so that a signal in answer is always a second one."""
        if self._stopped_at < math.inf and now > self._quiet_until and not self._has_announced:
            self._has_announced = True
            self._log.event("stopping", running=len(self._dispatcher.running))

    def _enforce(self, now: float, cut_off: float) -> None:
        """Stop the jobs that must end. `cut_off` is when the grace of a shutdown is over."""
        rules, margin, asked = self._rules, self._rules.margin, {}
        for job in self._dispatcher.running.copy():
            left = job._renewed + rules.lease - now if rules.stops_in_outage(job) else math.inf
            if job._cancellation == "outage" and left >= margin and not job._seen_cancellation:
                job._cancellation = None  # its lease was renewed before the job had noticed
                continue
            if job not in self._asked:
                cause: Cancellation | None = None
                if now >= cut_off or left < margin:
                    cause = "shutdown" if now >= cut_off else "outage"
                elif rules.job_timeout and self._runner.seconds_run(job, now) > rules.job_timeout:
                    cause = "timeout"
                if cause and job._cancellation != "lost":
                    job._cancellation = cause
                if not (job._cancellation and self._runner.stop(job, hard=False)):
                    continue
            asked[job] = self._asked.get(job, now)
            if now - asked[job] > KILL_AFTER or left < margin / 3:
                self._runner.stop(job, hard=True)
            if now > min(asked[job] + rules.abandon_after, cut_off + STOP_WITHIN):
                self._abandon(job)
        self._asked = asked

    def _abandon(self, job: Job) -> None:
        """Free the slot of a job that cannot be stopped, and settle its message."""
        dispatcher, cause = self._dispatcher, job._cancellation or "shutdown"
        outcome = Outcome(cause, detail="it would not stop")
        if not job._has_begun and cause == "timeout":
            outcome = NEVER_STARTED
        elif job._has_begun and job.key is not None:  # a failure blocks the key
            outcome = Outcome("fail", cause, "it would not stop, and may still be running")
        if not dispatcher.finish(job, outcome, abandon=True):
            return
        self._runner.abandon(job)
        self._log.about(job, "abandoned", reason=cause)
        count = len(dispatcher.abandoned)
        if count >= self._rules.concurrency + _SPARE_THREADS and not self._threads.is_stopping:
            self._threads.fail(
                Wedged(
                    f"{count} jobs would not stop, and are still running",
                    "Their messages are settled. Restart this process to be rid of them, and make "
                    "the handler watch job.cancelled, or run it as a command.",
                )
            )

    def _suspend(self) -> None:
        """Jobs sleep with the worker, and wake only after it has learnt which claims are left."""
        with self._runner.frozen():
            began = time.monotonic()
            signals.suspend()
            self._must_suspend, away = False, time.monotonic() - began
            self._asked = {job: when + away for job, when in self._asked.items()}
            self._log.event("suspended", seconds=round(away, 3))
            for lane in self._dispatcher.lanes:
                with suppress(QctlError):
                    background_loops.renew(lane, 1.0)
            for job in self._dispatcher.running.copy():
                job._started += away
                if job._cancellation == "lost":
                    self._runner.stop(job, hard=True)
            self._enforce(time.monotonic(), cut_off=math.inf)

    def _end(self) -> None:
        self._threads.is_stopping = True
        for search in self._searches.copy().values():
            search.join(2 * background_loops.SEARCH_SECONDS)
        self._threads.over.set()
        self._announce(math.inf)
        for lane in self._dispatcher.lanes:
            lane.bell.ring()
            lane.emptied.ring()
            lane.outgoing.ring()
            for job in lane.held.copy().values():
                self._log.about(job, "unsettled", reason="returns with its lease")
        give_up = time.monotonic() + _LAST_DELIVERY
        for lane, relay in self._relays.items():
            relay.join(max(0, give_up - time.monotonic()))
            if relay.is_alive():
                self._log.event("unmoved", lane.name, error="the rest is left for a sweep")
        give_up = time.monotonic() + LAST_WORD_SECONDS
        for reporter in self._reporters:
            reporter.join(max(0, give_up - time.monotonic()))
