"""Keeps a worker's children alive: starts them, backs off when they fail, and replaces them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from qctl.errors import InvalidInput, Wedged
from qctl.text import format_bytes, format_count
from qctl.worker.children.child import BadAnswer, Child
from qctl.worker.children.options import ChildOptions
from qctl.worker.children.process import ChildProcess
from qctl.worker.dispatcher import Dispatcher, start_backoff_seconds
from qctl.worker.job import Job, JobOutcome

if TYPE_CHECKING:
    from qctl.worker.children.memory import MemoryMeter

# A child that ends by itself within this time, without having read a job, has failed to start.
# Under a job timeout, a child also gets at least this long to read a job.
START_SECONDS = 10.0
MAX_FAILED_STARTS = 10  # in a row, after which a finite run gives up. That takes about 20 s
# With many slots, the pool starts children for this long, and then serves the running children.
_MAX_STARTING_SECONDS = 0.05


@dataclass(slots=True)
class _SlotGroup:
    """The slots that one child serves, and after that child its replacement."""

    slots: int
    child: Child | None = None
    previous_child: Child | None = None  # retired, but still running jobs
    failed_starts: int = 0  # in a row
    start_at: float = 0  # the end of the backoff


class ChildPool:
    """The caller has acquired the lock of `ChildRunner`.

    `start_child` takes a number of slots. It raises `OSError` if the process cannot be created.
    """

    def __init__(
        self, dispatcher: Dispatcher, options: ChildOptions, start_child: Callable[[int], Child]
    ) -> None:
        self.children: dict[ChildProcess, Child] = {}
        self.is_ready = False  # the first child is ready
        self.ended_jobs: list[tuple[Job, JobOutcome]] = []  # `ChildRunner` takes these
        self.unread_jobs: list[Job] = []  # need another child. `ChildRunner` takes these too
        self._dispatcher = dispatcher
        self._log = dispatcher.log
        self._options = options
        self._start_child = start_child
        self._memory_meters: dict[Child, MemoryMeter] = {}
        timeout = dispatcher.options.job_timeout
        self._read_within = max(timeout, START_SECONDS) if timeout else math.inf
        # Only one child starts at first. That child finds out whether the handler can be imported,
        # and whether the handler is an `async def`.
        self._groups = [_SlotGroup(self._divide_slots(options.processes)[0])]

    def _divide_slots(self, processes: int | None) -> list[int]:
        """Return the number of slots for each process. By default, each slot is a process."""
        concurrency = self._dispatcher.options.concurrency
        processes = processes or concurrency
        share, left_over = divmod(concurrency, processes)
        return [share + (index < left_over) for index in range(processes)]

    def _on_first_child_ready(self, child: Child) -> None:
        processes = self._options.processes or (1 if child.is_async else None)
        first, *others = self._divide_slots(processes)
        child.slots = self._groups[0].slots = first
        self._groups += map(_SlotGroup, others)
        self.is_ready = True
        self._dispatcher.threads.supervisor_wakeup.notify()

    def free_slots_of(self, child: Child) -> int:
        if not child.takes_jobs:
            return 0
        free_slots = child.slots - len(child.deliveries)
        if self._options.recycle_after:
            return min(free_slots, self._options.recycle_after - child.jobs_sent)
        return free_slots

    def collect_answers(self, child: Child) -> None:
        """Take the jobs that the child has answered, and retire the child if that is due."""
        if not child.ended_jobs:
            return
        self.ended_jobs += child.ended_jobs
        child.ended_jobs.clear()
        if child.is_retired:
            child.retire()  # asks the child to exit, if that was its last job
        self._recycle_after_last_job(child)
        self._recycle_if_too_large(child)

    def _recycle_after_last_job(self, child: Child) -> None:
        if self._options.recycle_after and child.jobs_sent >= self._options.recycle_after:
            self._recycle(child, f"it has had {format_count(child.jobs_sent, 'job')}")

    def _recycle_if_too_large(self, child: Child) -> None:
        if not self._options.max_memory or child.is_retired:
            return
        if child not in self._memory_meters:
            from qctl.worker.children.memory import MemoryMeter  # imports psutil

            self._memory_meters[child] = MemoryMeter(child.process.pid)
        used = self._memory_meters[child].resident_bytes()
        if used > self._options.max_memory:
            self._recycle(child, f"it uses {format_bytes(used)} of memory")

    def _recycle(self, child: Child, reason: str) -> None:
        if not (child.is_retired or child.process.is_ending):
            self._log.event("recycled", pid=child.process.pid, reason=reason)
            child.retire()

    def reload(self, changed_path: str) -> None:
        for child in self.children.values():
            self._recycle(child, f"{changed_path} has changed")
        for group in self._groups:  # the change may have mended a child that could not start
            group.failed_starts = 0
            group.start_at = 0

    def maintain(self) -> None:
        """Remove the children that have ended, and start the children that are missing."""
        is_stopping = self._dispatcher.threads.is_stopping
        now = monotonic()
        for child in list(self.children.values()):
            child.tick()
            if child.is_ready and not self.is_ready:
                self._on_first_child_ready(child)
            if is_stopping:
                child.retire()
            elif child.slots > 1:  # its last jobs may be long, so do not wait for an answer
                self._recycle_after_last_job(child)
            self._check_that_jobs_are_read(child, now)
            has_ended = child.has_ended()
            self.collect_answers(child)
            if has_ended:
                self._remove(child)
        for group in self._groups:
            current = group.child
            # One long job must not keep the other slots of a retired child idle.
            is_draining = current and current.is_retired and current.deliveries
            if is_draining and group.slots > 1 and not group.previous_child:
                group.previous_child, group.child = current, None
            if not (group.child or is_stopping) and monotonic() >= group.start_at:
                self._start(group)
                if monotonic() > now + _MAX_STARTING_SECONDS:
                    break

    def needs_maintenance_soon(self) -> bool:
        return any(process.is_ending for process in self.children)

    def _check_that_jobs_are_read(self, child: Child, now: float) -> None:
        waited = now - child.unread_since(now)
        # A child that is running another job is left to that job's timeout.
        is_idle = not any(delivery.is_read for delivery in child.deliveries.values())
        if waited > self._read_within and is_idle and not child.process.is_ending:
            cause = f"the child did not read its message within {self._read_within:g}s"
            child.give_up(BadAnswer(cause))
            if not child.has_answered:
                self._read_within *= 2  # the application may only be slow to start

    def _start(self, group: _SlotGroup) -> None:
        try:
            child = group.child = self._start_child(group.slots)
        except OSError as error:
            self._on_failed_start(group, error.strerror or str(error))
        else:
            self.children[child.process] = child

    def _remove(self, child: Child) -> None:
        unread_jobs = child.end_jobs()
        has_started_a_job = child.has_answered or bool(child.ended_jobs)
        was_idle = not child.ended_jobs
        self.ended_jobs += child.ended_jobs
        del self.children[child.process]
        self._memory_meters.pop(child, None)
        group = self.forget(child)

        is_expected = self._dispatcher.threads.is_stopping or (
            child.was_asked_to_end and not child.problem
        )
        is_young = child.process.exited_at < child.process.started_at + START_SECONDS
        has_idled = child.is_ready and not (unread_jobs or is_young)
        if is_expected or has_started_a_job or has_idled:
            self.unread_jobs += unread_jobs
            if group:
                group.failed_starts = 0
            if was_idle and not is_expected:
                self._log.event("exited", pid=child.process.pid, reason=child.describe_end())
        else:
            self._on_child_did_not_start(child, group, unread_jobs)

    def _on_child_did_not_start(
        self, child: Child, group: _SlotGroup | None, unread_jobs: list[Job]
    ) -> None:
        cause = child.describe_end()
        outcome = JobOutcome("unstarted", f"the child cannot start: {cause}")
        self.ended_jobs += ((job, outcome) for job in reversed(unread_jobs))
        failure = child.start_failure
        if failure:
            self._log.add_stderr(failure.traceback.encode(errors="replace"))
        if failure and child.cannot_import and not self.is_ready:
            self._dispatcher.threads.fail(InvalidInput(failure.cause, failure.hint))
        elif group:
            self._on_failed_start(group, cause)

    def forget(self, child: Child) -> _SlotGroup | None:
        """Let a new child take this child's slots. Returns the group that the child has served."""
        for group in self._groups:
            if group.previous_child is child:
                group.previous_child = None
            elif group.child is child:
                group.child = None
                return group
        return None

    def _on_failed_start(self, group: _SlotGroup, cause: str) -> None:
        group.failed_starts += 1
        delay = start_backoff_seconds(group.failed_starts)
        group.start_at = monotonic() + delay
        self._log.event(
            "unstarted", reason=f"the child cannot start: {cause}", delay=round(delay, 3)
        )
        # A service waits for the cause to go away. Nobody would notice if a cron job did that.
        gives_up = self._dispatcher.options.is_finite and not self._options.reload
        if gives_up and all(each.failed_starts >= MAX_FAILED_STARTS for each in self._groups):
            self._dispatcher.threads.fail(
                Wedged(
                    f"the child has failed to start {MAX_FAILED_STARTS} times in a row: {cause}",
                    "These failures did not use up any message's attempts.",
                )
            )
