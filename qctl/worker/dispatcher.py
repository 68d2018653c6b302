"""Shares one pool of slots between queues, and fills it.

Each script settles all that has ended on its queue and claims for that queue's share of the free
slots. So jobs that end while one script is under way go together in the next, with no timer.
"""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from time import monotonic

from qctl.connection.store import Store
from qctl.format import checks
from qctl.ops import claim
from qctl.ops.claim import Taken
from qctl.worker.consumer import Ended, Lane
from qctl.worker.job import NEVER_STARTED, Job, Outcome
from qctl.worker.log import Log
from qctl.worker.options import Rules
from qctl.worker.outage import FAILURES
from qctl.worker.threads import Threads, jittered

_SLOW = 1.0  # seconds, after which a script under way keeps no slots from the other queues
_LONGEST_START_BACKOFF = 5.0
_HAS_MORE = (b"enough", b"bound", b"alone", b"igbinary")


class Dispatcher:
    start_jobs: Callable[[list[Job]], None]  # the runner's
    on_absent: Callable[[Lane], None]

    def __init__(self, stores: Sequence[Store], rules: Rules, log: Log, threads: Threads) -> None:
        self.rules, self.log, self.threads = rules, log, threads
        self.lanes = [Lane(place, store, rules, log) for place, store in enumerate(stores)]
        self.running: set[Job] = set()  # each has a slot
        self.abandoned: set[Job] = set()  # they would not stop, and have lost theirs
        self._lock = threading.Lock()
        self._turns = self.lanes.copy()
        self._jobs_left = rules.max_jobs or sys.maxsize
        self.is_finished = False  # under until-empty
        # Jobs that died together come back together, and only apart can the one that kills the
        # worker be told from the others. This is the suspect that runs, or who may claim one.
        self._isolated: Job | Lane | None = None
        self._failed_starts = 0
        self._resting_until = 0.0

    def begin(self, job: Job) -> Outcome | None:
        """A runner is about to start this job. An outcome means that it must not."""
        if job._cancellation == "timeout":
            return NEVER_STARTED
        if job._cancellation or self.threads.is_stopping:
            return Outcome(job._cancellation or "shutdown")
        job._started, job._excused, job._has_begun = monotonic(), 0, True
        if self.log.wants_routine():
            self.log.about(job, "started")
        return None

    def finish(self, job: Job, outcome: Outcome, *, abandon: bool = False) -> bool:
        """Free a job's slot. False if that was done before. Call `prompt` or `dispatch` next."""
        now, lane = monotonic(), self.lanes[job._lane]
        with self._lock:
            if job not in self.running:
                if not abandon:
                    self.abandoned.discard(job)
                return False
            self.running.remove(job)
            if abandon:
                self.abandoned.add(job)
            lane.ended.append((job, outcome, now - job._started))
            # The job may have published to any of the queues, which matters to these two rules.
            is_any = self.rules.in_order or self.rules.until_empty or job is self._isolated
            for each in self.lanes if is_any else (lane,):
                each.hunger += 1
            if job is self._isolated:
                self._isolated = None
            if outcome.kind in ("unstarted", "outage"):  # its message is released, and not used up
                self._jobs_left += 1
            if outcome.kind == "unstarted":
                self._failed_starts += 1
                pause = jittered(self._failed_starts + 2, _LONGEST_START_BACKOFF)
                self._resting_until = now + pause
            else:
                self._failed_starts = 0
        return True

    def wake(self, lane: Lane) -> None:
        """The queue may have a message now."""
        with self._lock:
            lane.hunger += 1
            lane.was_woken = True
        self.dispatch(lane)

    def prompt(self) -> None:
        """Have a script run wherever there may be work for one."""
        has_room = len(self.running) < self.rules.concurrency and not self.threads.is_stopping
        for lane in self.lanes:
            if lane.asking is None and (lane.ended or lane.was_woken or (has_room and lane.hunger)):
                lane.bell.ring()

    def is_through(self) -> bool:
        if not self._is_ending():  # the usual answer, which needs no lock
            return False
        with self._lock:
            is_busy = any(lane.held or lane.asking is not None for lane in self.lanes)
            return self._is_ending() and not is_busy

    def _is_ending(self) -> bool:
        return self.threads.is_stopping or self.is_finished or self._jobs_left <= 0

    def serve(self, lane: Lane) -> None:
        """The thread that dispatches for a lane, whenever no other does."""
        while not self.threads.over.is_set():
            if lane.look_at <= monotonic():
                with self._lock:
                    lane.look_at, lane.hunger = math.inf, lane.hunger + 1
                    lane.was_woken |= lane.is_timing  # with no free slot, another must take over
            self.dispatch(lane)
            lane.bell.wait(lane.look_at - monotonic())

    def dispatch(self, lane: Lane) -> None:
        """Run one script in this thread, if one is due and none is under way."""
        sent = monotonic()
        with self._lock:
            if lane.asking is not None or (lane.has_failed and lane.look_at < math.inf):
                return
            count = self._share(lane, sent)
            if not (count or lane.ended or lane.was_woken or lane.has_failed):
                return
            if self.threads.is_stopping and not lane.ended:
                lane.was_woken = False
                return
            ended, lane.ended = lane.ended[: checks.BATCH_COUNT], lane.ended[checks.BATCH_COUNT :]
            lane.asking, lane.asked_at, lane.was_woken, hunger = count, sent, False, lane.hunger
            if may_isolate := bool(count) and lane.has_suspect and self._isolated is None:
                self._isolated = lane

        jobs: list[Job] = []
        taken, pause = None, 0.0
        try:
            ended, taken = lane.dispatch(ended, count, not may_isolate)
            jobs = lane.hold(taken, sent)
            claim.refuse_igbinary(taken)
            lane.outage.has_claimed = True
            lane.outage.passed("dispatch")
            if taken.stop == b"absent":
                lane.exists = False
                self.on_absent(lane)
            elif count:
                lane.exists = True
        except FAILURES as error:
            taken, pause = None, lane.outage.failed("dispatch", error, sent)
        finally:
            with self._lock:
                # After the byte bound, the script has not looked for messages.
                jobs = self._admit(lane, jobs, taken if count and not ended else None, hunger)
                lane.ended[:0] = ended
                lane.asking, lane.has_failed = None, taken is None
                if taken is None:
                    lane.look_at = monotonic() + pause

        if jobs:
            self.start_jobs(jobs)
        elif self.is_through():
            self.threads.supervisor.ring()
        if taken is None or taken.due_in > 0:
            lane.bell.ring()  # to sleep until the new time
        self.prompt()

    def _share(self, lane: Lane, now: float) -> int:
        """How many messages this lane may claim now."""
        if self.threads.is_stopping or self.is_finished or now < self._resting_until:
            return 0
        # A claim would share the fate of a repeat, or of a wait for replicas.
        if lane.ended and (lane.has_failed or lane.store.transport.durability):
            return 0
        if not lane.hunger or self.log.is_behind():
            return 0
        free = self._free()
        if lane.has_failed:
            return min(free, 1)
        if len(self.lanes) == 1:
            return free
        healthy = [
            each
            for each in self._turns
            if not each.has_failed and (each.asking is None or now - each.asked_at < _SLOW)
        ]
        free -= sum(each.asking or 0 for each in healthy)
        hungry = [each for each in healthy if each.hunger]
        if free <= 0 or hungry[0] is not lane:
            return 0
        if self.rules.in_order:
            return free
        self._turns.remove(lane)
        self._turns.append(lane)
        return math.ceil(free / len(hungry))

    def _free(self) -> int:
        free = self.rules.concurrency - len(self.running)
        return free if free < self._jobs_left else self._jobs_left

    def _admit(self, lane: Lane, jobs: list[Job], taken: Taken | None, hunger: int) -> list[Job]:
        """Give new jobs their slots, and note what the script has seen of its queue."""
        rules, free, cause = self.rules, self._free(), "no free slot"  # its reply was that late
        if self.threads.is_stopping:
            free, cause = 0, "shutdown"
        elif monotonic() - lane.asked_at > rules.lease - rules.heartbeat - rules.margin and any(
            map(rules.stops_in_outage, jobs)
        ):
            free, cause = 0, "outage"  # a job could be stopped before its first renewal
        if len(jobs) > free:
            late: list[Ended] = [(job, Outcome("shutdown", cause), 0) for job in jobs[free:]]
            lane.ended += reversed(late)  # each goes to the front
            jobs = jobs[:free]
        self.running.update(jobs)
        self._jobs_left -= len(jobs)
        if self._isolated is lane:
            self._isolated = jobs[0] if jobs and taken and taken.stop == b"alone" else None
        lane.has_suspect = taken is not None and taken.stop == b"suspect"
        if taken and taken.stop not in _HAS_MORE:
            if lane.has_suspect and self._isolated is None:
                return jobs
            lane.hunger -= hunger
            lane.rest(taken)
            lane.emptied.ring()
            if self.rules.until_empty and all(e.is_finished and not e.hunger for e in self.lanes):
                self.is_finished = True
        return jobs
