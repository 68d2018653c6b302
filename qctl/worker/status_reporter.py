"""Tells a queue that this worker is there, and how far its jobs have come."""

import math
import os
from time import monotonic

from qctl import __version__
from qctl.connection import blocking
from qctl.errors import QctlError, Refused
from qctl.format import checks
from qctl.storage import process_names, worker_reports
from qctl.worker.consumer import PATIENCE, Lane
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.runners import Runner

LAST_WORD_SECONDS = 0.5  # that a worker's end waits for its last reports

_LONGEST_BEAT = 5.0  # seconds between reports, when nothing changes
_LOOK_EVERY = 0.5  # for changes
_BEATS_TO_DEATH = 3


class Presence:
    """No job depends on it, so a report that fails is only tried again."""

    def __init__(self, dispatcher: Dispatcher, runner: Runner) -> None:
        rules = dispatcher.rules
        self._dispatcher = dispatcher
        self._runner = runner
        self._id = os.urandom(6).hex()  # HOST:PID collides between containers
        self._began = monotonic()
        self._beat = max(_LOOK_EVERY, min(rules.lease / _BEATS_TO_DEATH, _LONGEST_BEAT))
        self._self = {
            "owner": process_names.owner(),
            "version": __version__,
            "slots": rules.concurrency,
            "lease_ms": round(rules.lease * 1000),
        }

    def keep(self, lane: Lane) -> None:
        """The thread that reports to one queue."""
        store = lane.store.with_timeouts(PATIENCE, max(self._beat, 1.0))
        over = self._dispatcher.threads.over
        alive_ms = math.ceil(_BEATS_TO_DEATH * self._beat * 1000)
        offset = started_at = 0  # from this machine's monotonic time to the server's, in ms
        said, due, has_complained = None, 0.0, False

        def dated(time: float) -> int:
            return round(time * 1000) + offset

        while True:
            has_stopped, jobs = over.is_set(), lane.held.copy()
            progress = {r: told for r, job in jobs.items() if (told := self._runner.progress(job))}
            news = len(jobs), lane.settled_at, progress
            is_due = has_stopped or news != said or lane.timings.waits or monotonic() >= due
            # A finite run leaves no key behind for a mistyped name.
            if is_due and (lane.exists or not self._dispatcher.rules.is_finite):
                try:
                    offset = offset or blocking.run(store.now()) - round(monotonic() * 1000)
                    started_at = started_at or dated(self._began)
                    report = self._self | {
                        "running": len(jobs),
                        "stopped": has_stopped,
                        "started_at": started_at,
                        "last_finished_at": lane.settled_at and dated(lane.settled_at),
                    }
                    texts = {r: (dated(time), _line(text)) for r, (time, text) in progress.items()}
                    span, sent = 0 if has_stopped else alive_ms, monotonic()
                    timings = lane.timings.take()  # they are lost with a report that fails
                    now = blocking.run(
                        worker_reports.send(store, self._id, span, report, texts, timings)
                    )
                    said, due = news, sent + self._beat
                    if not dated(sent) - 1000 < now < dated(monotonic()) + 1000:
                        offset = 0  # a clock was set, or another server has taken over
                except QctlError as error:
                    if isinstance(error, Refused) and lane.outage.is_well and not has_complained:
                        has_complained = True
                        self._dispatcher.log.event("unlisted", lane.name, error=error.cause)
            if has_stopped:
                return
            over.wait(_LOOK_EVERY)


def _line(text: str) -> str:
    return checks.reason(text, checks.PROGRESS_BYTES).decode()
