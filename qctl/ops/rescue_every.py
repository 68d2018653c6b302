"""`qctl rescue --every`: repeats a rescue until it is stopped.

Nobody confirms each round, so two more rules apply. No job is moved until Redis has worked for long
enough that every live worker has shown itself (see foreign/uptime.py). And a job that keeps losing
its worker is left in place, because the job may be what kills the worker.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace

from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, NotFound, QctlError, Refused
from qctl.foreign.scan import QueueSelection, ScanResult
from qctl.foreign.system import SystemQueue
from qctl.foreign.uptime import TEST_INTERVAL_SECONDS, Uptime
from qctl.format import checks
from qctl.input.durations import format_exact
from qctl.models import Duration
from qctl.ops import rescue_target
from qctl.ops.rescue import MAX_AUTOMATIC_RESCUES, RescueRequest, RescueResult, plan_rescue

_SCAN_REUSE_FACTOR = 20  # a scan is repeated after this many times its own duration
_MAX_SCAN_SECONDS_COUNTED = 15  # a longer scan has probably waited for an outage to end
_MAX_REMEMBERED_JOBS = 100_000


async def rescue_every(
    transport: Transport,
    request: RescueRequest,
    every: Duration,
    confirm: Callable[[RescueResult], bool] | None,
    on_problem: Callable[[QctlError], object] | None,
) -> AsyncIterator[RescueResult]:
    checks.callbacks(confirm=confirm, on_problem=on_problem)
    interval = _check_interval(request.target.system, every)
    last_cause = None
    watcher = _Watcher(transport, request, confirm)
    while True:
        next_round_at = time.monotonic() + interval
        try:
            result = await watcher.rescue_once()
            last_cause = None
        except QctlError as error:
            if _ends_the_watch(error, watcher.has_started) or not on_problem:
                raise
            if error.cause != last_cause:
                on_problem(error)
            last_cause = error.cause
            result = error.partial
        if result and watcher.record(result):
            yield result
        await watcher.sleep_until(next_round_at)


def _ends_the_watch(error: QctlError, has_started: bool) -> bool:
    """A refusal at the start, such as a denied command, will not pass by itself."""
    return isinstance(error, InvalidInput) or (isinstance(error, Refused) and not has_started)


def _check_interval(system: str, every: Duration) -> float:
    interval = checks.age_in_seconds(every)
    if not interval:
        raise InvalidInput("--every must be longer than 0")
    (queue_class,) = QueueSelection(system=system).queue_classes
    window = queue_class.rescue_window_seconds
    if window and interval > window / 2:
        raise InvalidInput(
            f"--every can be at most {format_exact(window / 2)} for {queue_class.system_name}",
            f"qctl has only {format_exact(window)} to notice a dead worker's jobs.",
        )
    return interval


class _Watcher:
    """What `rescue_every` remembers from one round to the next."""

    def __init__(
        self,
        transport: Transport,
        request: RescueRequest,
        confirm: Callable[[RescueResult], bool] | None,
    ) -> None:
        self._transport = transport
        self._request = request
        self._confirm = confirm
        self._target = request.target
        self._scanned = ScanResult()
        self._next_scan_at = 0.0
        self._queue: SystemQueue | None = None  # as the latest round has loaded it
        self._uptime = Uptime()
        self._rescues_by_id: dict[str, int] = {}  # ordered by each job's latest rescue
        self._reported_obstacles: dict[str, int] = {}

    @property
    def has_started(self) -> bool:
        return self._queue is not None

    async def rescue_once(self) -> RescueResult | None:
        await self._scan_if_due()
        try:
            queue = await rescue_target.load_queue(self._transport, self._target, self._scanned)
        except NotFound as error:
            if self.has_started:  # some systems have no key while their queue is empty
                return None
            error.hint += " qctl waits for the queue to appear."
            raise
        given_up = (
            id for id, count in self._rescues_by_id.items() if count >= MAX_AUTOMATIC_RESCUES
        )
        options = self._request.options_for(queue)._replace(given_up_ids=frozenset(given_up))
        plan = await plan_rescue(queue, options, self._request.limit)
        if not self.has_started:
            await self._require_write_access(queue)
            plan.ask(self._confirm)
            self._target = self._target._replace(prefix=queue.prefix, group=queue.group)
        self._queue = queue
        if plan.jobs:
            await self._uptime.wait_for_workers(queue)
        return await plan.carry_out()

    async def _require_write_access(self, queue: SystemQueue) -> None:
        """Fail at the start, and not at the first stuck job. A full server may get room later."""
        try:
            await self._uptime.test(queue)
        except Refused as error:
            if "out of memory" not in error.cause:
                raise

    async def _scan_if_due(self) -> None:
        """Earlier results are kept, because a queue may have had no key during this scan."""
        started_at = time.monotonic()
        if started_at < self._next_scan_at:
            return
        scanned = await rescue_target.scan_system(self._transport, self._target)
        self._scanned = replace(scanned, detected=self._scanned.detected | scanned.detected)
        seconds = min(time.monotonic() - started_at, _MAX_SCAN_SECONDS_COUNTED)
        self._next_scan_at = started_at + _SCAN_REUSE_FACTOR * seconds

    def record(self, result: RescueResult) -> bool:
        """Count the rescues of each job, and return whether the result has anything new to say."""
        if not result.deleted:  # otherwise the ids are names of consumers
            for job_id in result.ids:
                self._rescues_by_id[job_id] = self._rescues_by_id.pop(job_id, 0) + 1
        for job_id in list(self._rescues_by_id)[:-_MAX_REMEMBERED_JOBS]:
            del self._rescues_by_id[job_id]
        has_new_obstacle = any(
            count > self._reported_obstacles.get(obstacle, 0)
            for obstacle, count in result.obstacles.items()
        )
        self._reported_obstacles = dict(result.obstacles)
        has_changes = result.ids or result.quarantined or result.missing or result.duplicate
        return bool(has_changes or has_new_obstacle)

    async def sleep_until(self, end: float) -> None:
        """Keep measuring the uptime, so that the next round can move a job without waiting."""
        while (remaining := end - time.monotonic()) > 0:
            if self._queue and remaining <= self._queue.reconnect_seconds + TEST_INTERVAL_SECONDS:
                with suppress(QctlError):  # if the error stays, the next round reports it
                    await self._uptime.test(self._queue)
            await self._transport.sleep(min(remaining, TEST_INTERVAL_SECONDS))
