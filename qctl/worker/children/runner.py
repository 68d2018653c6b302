"""Gives jobs to children, and serves the pipes of all children in one thread."""

import os
import selectors
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from time import monotonic

from qctl.worker.children import pool
from qctl.worker.children.call import SUSPECT
from qctl.worker.children.child import Child
from qctl.worker.children.options import ChildOptions
from qctl.worker.children.process import ChildProcess, Launcher
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import NEVER_STARTED, Job, JobOutcome
from qctl.worker.orphan_killer import OrphanKiller
from qctl.worker.runners import Runner
from qctl.worker.runners.program import job_environment

StartChild = Callable[[Launcher, int], Child]  # the int is the child's number of slots

# The time between two runs of `ChildPool.maintain`.
_ENDING_CHECK_SECONDS = 0.003  # while a child is ending
_BUSY_CHECK_SECONDS = 0.05
_IDLE_CHECK_SECONDS = 0.2
_SLOW_LOG_PAUSE_SECONDS = 0.002
_CLOSE_WITHIN_SECONDS = 6.0  # more than `ChildProcess` needs to end a child
_MAX_SUSPECTS = 10_000
# A child runs many jobs, so these variables of an outer `qctl work` would mislead the child.
_JOB_VARIABLES = (b"QCTL_QUEUE", b"QCTL_ID", b"QCTL_KEY", b"QCTL_ATTEMPT", b"QCTL_PROGRESS")


class ChildRunner(Runner):
    """One lock guards the runner, its pool and its children.

    No thread waits for a job or for Redis while it has the lock, except during Ctrl-Z.

    The thread that has claimed a job writes the job to a child at once. The runner's own thread
    does the rest.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        options: ChildOptions,
        start_child: StartChild,
        program_files: Sequence[str],
    ) -> None:
        """`program_files` is for `SourceWatcher`."""
        self._dispatcher = dispatcher
        dispatcher.usable_slots = 0
        self._lock = threading.RLock()  # the supervisor calls `stop` inside `jobs_suspended`
        self._waiting_jobs: deque[Job] = deque()  # claimed, but no child has room for them yet
        self._child_by_job: dict[Job, Child] = {}
        # The queues and ids of the messages that have to run alone, as an ordered set.
        self._suspects: dict[tuple[str, str], None] = {}
        self._is_closing = False
        self._maintain_at = 0.0
        with ExitStack() as resources:
            self._orphan_killer = OrphanKiller()
            resources.callback(self._orphan_killer.close)
            self._selector = resources.enter_context(selectors.DefaultSelector())
            self._wakeup_reader, self._wakeup_writer = os.pipe()
            for pipe in (self._wakeup_reader, self._wakeup_writer):
                resources.callback(os.close, pipe)
                os.set_blocking(pipe, False)
            self._selector.register(self._wakeup_reader, selectors.EVENT_READ)
            environment = _child_environment(dispatcher, options)
            launcher = Launcher(environment, self._orphan_killer, self._selector, dispatcher.log)
            self._pool = pool.ChildPool(dispatcher, options, partial(start_child, launcher))
            if options.reload:
                from qctl.worker.children.source_watcher import SourceWatcher  # a slow import

                watcher = SourceWatcher(program_files)
                resources.callback(watcher.close)
                dispatcher.threads.start(watcher.run, self._reload)
                watcher.wait_until_watching()
            self._thread = dispatcher.threads.start(self._serve_loop)
            self._resources = resources.pop_all()

    def is_ready(self) -> bool:
        return self._pool.is_ready

    def _reload(self, changed_path: str) -> None:
        with self._lock:
            if not self._is_closing:
                self._pool.reload(changed_path)
                self._maintain_now()

    # The runner's thread

    def _serve_loop(self) -> None:
        log = self._dispatcher.log
        while self._pool.children or not self._is_closing:
            ready = self._selector.select(self._maintain_at - monotonic())
            waits_for_log = log.is_stderr_backlog_full()
            with self._lock:
                for key, _ in ready:
                    self._serve_pipe(key.data, key.fd, waits_for_log)
                if monotonic() >= self._maintain_at:
                    self._maintain()
                self._update_dispatcher()
            if waits_for_log:  # the children that write to stderr are slowed down, not dropped
                time.sleep(_SLOW_LOG_PAUSE_SECONDS)

    def _serve_pipe(self, process: ChildProcess | None, pipe: int, waits_for_log: bool) -> None:
        if process is None:
            os.read(self._wakeup_reader, 4096)
        elif pipe == process.answers:
            child = self._pool.children[process]
            was_ready = child.is_ready
            child.read_answers()
            self._pool.collect_answers(child)
            if process.is_ending or child.is_retired or not was_ready:
                self._maintain_at = 0
        elif pipe == process.stdin:
            process.write_stdin()
        elif not waits_for_log:
            process.copy_stderr()

    def _maintain(self) -> None:
        self._pool.maintain()
        for job in reversed(self._pool.unread_jobs):
            del self._child_by_job[job]
            self._waiting_jobs.appendleft(job)
        self._pool.unread_jobs.clear()
        self._release_jobs_that_cannot_start()
        pause = _BUSY_CHECK_SECONDS if self._dispatcher.running else _IDLE_CHECK_SECONDS
        if self._pool.needs_maintenance_soon():
            pause = _ENDING_CHECK_SECONDS
        self._maintain_at = monotonic() + pause

    def _maintain_now(self) -> None:
        self._maintain_at = 0
        with suppress(BlockingIOError):
            os.write(self._wakeup_writer, b"!")

    def _release_jobs_that_cannot_start(self) -> None:
        """Let other workers have the waiting jobs, in a shutdown or if no child is available."""
        if not self._waiting_jobs:
            return
        has_child = any(child.is_ready for child in self._pool.children.values())
        is_overdue = monotonic() > self._waiting_jobs[0]._started_at + pool.START_SECONDS
        if self._dispatcher.threads.is_stopping:
            outcome = JobOutcome("shutdown")
        elif is_overdue and not has_child:
            outcome = NEVER_STARTED
        else:
            return
        while self._waiting_jobs:  # from the back, because each release goes to the front
            self._pool.ended_jobs.append((self._waiting_jobs.pop(), outcome))

    # Any thread, with the lock acquired

    def _update_dispatcher(self) -> None:
        """Send the waiting jobs, say how many slots are usable, and report the ended jobs.

        In that order, no message is claimed for a slot whose child has just gone.
        """
        dispatcher = self._dispatcher
        children = self._pool.children.values()
        self._send_waiting_jobs()
        usable_slots = 0
        if not self._waiting_jobs:
            for child in children:
                usable_slots += len(child.deliveries) + self._pool.free_slots_of(child)
        usable_slots = min(usable_slots, dispatcher.options.concurrency)
        has_more_slots = usable_slots > dispatcher.usable_slots
        dispatcher.usable_slots = usable_slots
        ended_jobs = self._pool.ended_jobs
        for job, outcome in ended_jobs:
            self._child_by_job.pop(job, None)
            if outcome is SUSPECT or self._suspects:
                self._update_suspects(job, outcome)
            dispatcher.finish_job(job, outcome)
        if ended_jobs or has_more_slots:
            ended_jobs.clear()
            dispatcher.request_dispatch()

    def _update_suspects(self, job: Job, outcome: JobOutcome) -> None:
        """A suspect stays a suspect while it fails, so that its retries harm no other job."""
        if outcome is SUSPECT:
            self._suspects[job.queue, job.id] = None
            if len(self._suspects) > _MAX_SUSPECTS:  # other workers may have run the oldest
                del self._suspects[next(iter(self._suspects))]
        elif outcome.kind in ("done", "fail"):
            self._suspects.pop((job.queue, job.id), None)

    def _send_waiting_jobs(self) -> None:
        while self._waiting_jobs:
            job = self._waiting_jobs[0]
            is_suspect = bool(self._suspects) and (job.queue, job.id) in self._suspects
            child = self._least_busy_child()
            if child is None or (is_suspect and child.deliveries):
                return
            self._waiting_jobs.popleft()
            if job._has_started and not job._cancellation:  # an earlier child never read the job
                job._started_at = monotonic()
            elif not_run := self._dispatcher.begin_job(job):
                self._pool.ended_jobs.append((job, not_run))
                continue
            self._child_by_job[job] = child
            child.is_reserved = is_suspect
            child.send(job)

    def _least_busy_child(self) -> Child | None:
        """Among equally busy children, a child that has answered is known to have started."""
        best = None
        best_load = 0
        for child in self._pool.children.values():
            if self._pool.free_slots_of(child) > 0:
                load = 2 * len(child.deliveries) + (not child.has_answered)
                if load == 0:
                    return child
                if best is None or load < best_load:
                    best, best_load = child, load
        return best

    # The interface of `Runner`

    def start(self, jobs: list[Job]) -> None:
        with self._lock:
            if self._is_closing:
                return
            self._waiting_jobs += jobs
            self._send_waiting_jobs()
            if self._waiting_jobs or self._pool.ended_jobs:
                self._update_dispatcher()

    def seconds_run(self, job: Job, now: float) -> float:
        with self._lock:
            child = self._child_by_job.get(job)
            return child.seconds_run(child.delivery_of(job), now) if child else 0

    def stop(self, job: Job, force: bool) -> bool:
        with self._lock:
            if job in self._waiting_jobs:
                self._waiting_jobs.remove(job)
                self._pool.ended_jobs.append((job, JobOutcome(job._cancellation or "shutdown")))
            elif child := self._child_by_job.get(job):
                child.read_answers()  # an answer from before the stop still counts
                self._pool.collect_answers(child)
            self._update_dispatcher()
            self._maintain_now()
            child = self._child_by_job.get(job)
            return child is not None and child.stop(child.delivery_of(job), force)

    def abandon(self, job: Job) -> None:
        with self._lock:
            if child := self._child_by_job.get(job):
                self._pool.forget(child)

    def tick(self) -> None:
        self._orphan_killer.restart_watcher_if_dead()

    @contextmanager
    def jobs_suspended(self) -> Iterator[None]:
        with self._lock:
            began_at = monotonic()
            try:
                for _ in range(2):  # a job may have made a new process group during the search
                    for process in self._pool.children:
                        process.signal_session(signal.SIGSTOP)
                yield
            finally:
                for child in self._pool.children.values():
                    child.resume(monotonic() - began_at)

    def close(self) -> None:
        """Ask the idle children to exit, kill the other children, and wait for all of them."""
        with self._lock:
            self._is_closing = True
            self._dispatcher.threads.is_stopping = True
            for child in self._pool.children.values():
                if child.deliveries:
                    child.stop(next(iter(child.deliveries.values())), force=True)
            self._maintain_now()
        self._thread.join(_CLOSE_WITHIN_SECONDS)
        with self._lock:  # only a child that cannot be killed, or a failed thread, leaves any
            for child in self._pool.children.values():
                child.process.kill()
                child.close()
            self._pool.children.clear()
        self._thread.join(_CLOSE_WITHIN_SECONDS)
        self._resources.close()


def _child_environment(dispatcher: Dispatcher, options: ChildOptions) -> dict[bytes, bytes]:
    environment = job_environment(dispatcher.consumers[0].store.transport.settings)
    for name in _JOB_VARIABLES:
        environment.pop(name, None)
    if options.reload:
        # Python would take cached bytecode as current after an edit within the same second.
        environment[b"PYTHONDONTWRITEBYTECODE"] = b"1"
    return environment
