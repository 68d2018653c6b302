"""Reports to each queue that this worker is alive, with its jobs' progress and durations.

`qctl workers` and `qctl inspect` read the reports.
"""

import math
import os
from time import monotonic

from qctl import __version__
from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.errors import QctlError, Refused
from qctl.format import checks
from qctl.storage import process_names, worker_reports
from qctl.worker.consumer import TRANSPORT_RETRY_SECONDS, QueueConsumer
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, JobProgress
from qctl.worker.runners import Runner

FINAL_REPORT_SECONDS = 0.5  # how long a shutdown waits for the last reports

_MAX_INTERVAL_SECONDS = 5.0  # between reports, when nothing changes
_CHECK_FOR_CHANGES_SECONDS = 0.5
_MISSED_REPORTS_UNTIL_DEAD = 3
_MAX_CLOCK_ERROR_MS = 1000


class _ServerClock:
    """Converts this machine's monotonic times to one server's Unix times in milliseconds."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._offset_ms = 0  # 0 while unknown

    def synchronize(self) -> None:
        """Ask the server for its time, unless the offset is known."""
        if not self._offset_ms:
            self._offset_ms = blocking.run(self._store.now_ms()) - round(monotonic() * 1000)

    def to_server_ms(self, monotonic_time: float) -> int:
        return round(monotonic_time * 1000) + self._offset_ms

    def verify(self, server_ms: int, sent_at: float) -> None:
        """Forget the offset if it does not match the time in a reply that has just arrived.

        That happens when a clock was set, or when another server has taken over.
        """
        earliest = self.to_server_ms(sent_at) - _MAX_CLOCK_ERROR_MS
        latest = self.to_server_ms(monotonic()) + _MAX_CLOCK_ERROR_MS
        if not earliest < server_ms < latest:
            self._offset_ms = 0


class StatusReporter:
    """No job depends on the reports, so a failed report is simply tried again."""

    def __init__(self, dispatcher: Dispatcher, runner: Runner) -> None:
        options = dispatcher.options
        self._dispatcher = dispatcher
        self._runner = runner
        self._worker_id = os.urandom(6).hex()  # HOST:PID is not unique between containers
        self._started_at = monotonic()
        interval = min(options.lease / _MISSED_REPORTS_UNTIL_DEAD, _MAX_INTERVAL_SECONDS)
        self._interval = max(_CHECK_FOR_CHANGES_SECONDS, interval)
        self._constant_fields = {
            "owner": process_names.owner_name(),
            "version": __version__,
            "slots": options.concurrency,
            "lease_ms": round(options.lease * 1000),
        }

    def report_loop(self, consumer: QueueConsumer) -> None:
        """The thread that reports to one queue: at intervals, after changes, and at the end."""
        store = consumer.store.with_timeouts(TRANSPORT_RETRY_SECONDS, max(self._interval, 1.0))
        clock = _ServerClock(store)
        worker_ended = self._dispatcher.threads.ended
        alive_ms = math.ceil(_MISSED_REPORTS_UNTIL_DEAD * self._interval * 1000)
        started_at_ms = 0
        reported_state = None
        due_at = 0.0
        has_logged_refusal = False

        while True:
            has_stopped = worker_ended.is_set()
            jobs = consumer.claimed_jobs.copy()
            progress = self._progress_by_receipt(jobs)
            state = (len(jobs), consumer.last_settled_at, progress)
            has_changed = state != reported_state or consumer.timings.waits
            is_due = has_stopped or has_changed or monotonic() >= due_at
            # A finite run must not leave a Redis key behind if the queue's name was mistyped.
            if is_due and (consumer.queue_exists or not self._dispatcher.options.is_finite):
                try:
                    clock.synchronize()
                    started_at_ms = started_at_ms or clock.to_server_ms(self._started_at)
                    settled_at = consumer.last_settled_at
                    report = self._constant_fields | {
                        "running": len(jobs),
                        "stopped": has_stopped,
                        "started_at": started_at_ms,
                        "last_finished_at": settled_at and clock.to_server_ms(settled_at),
                    }
                    progress_lines = {
                        receipt: (clock.to_server_ms(reported_at), _redact_and_shorten(text))
                        for receipt, (reported_at, text) in progress.items()
                    }
                    valid_for_ms = 0 if has_stopped else alive_ms
                    sent_at = monotonic()
                    timings = consumer.timings.take()  # these are lost if the report fails
                    operation = worker_reports.send_report(
                        store, self._worker_id, valid_for_ms, report, progress_lines, timings
                    )
                    server_ms = blocking.run(operation)
                    reported_state = state
                    due_at = sent_at + self._interval
                    clock.verify(server_ms, sent_at)
                except QctlError as error:
                    only_reports_fail = isinstance(error, Refused) and consumer.outage.is_healthy
                    if only_reports_fail and not has_logged_refusal:
                        has_logged_refusal = True
                        self._dispatcher.log.event("unlisted", consumer.name, error=error.cause)
            if has_stopped:
                return
            worker_ended.wait(_CHECK_FOR_CHANGES_SECONDS)

    def _progress_by_receipt(self, jobs: dict[str, Job]) -> dict[str, JobProgress]:
        return {
            receipt: progress
            for receipt, job in jobs.items()
            if (progress := self._runner.progress(job))
        }


def _redact_and_shorten(text: str) -> str:
    return checks.encode_reason(text, checks.MAX_PROGRESS_BYTES).decode()
