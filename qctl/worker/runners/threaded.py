"""The thread pool that the runners of functions and of commands share."""

import threading
from abc import abstractmethod
from queue import SimpleQueue
from typing import Final

from qctl.worker import signals
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, JobOutcome
from qctl.worker.runners import Runner

# In the pool's queue, this marker follows the jobs of each dispatch. The pool's threads dispatch
# only when that queue is empty, so that one script settles many jobs. If the last job runs for
# long, another thread takes the marker, and settles the jobs that have already ended.
_END_OF_JOBS: Final = "end of jobs"


class ThreadedRunner(Runner):
    """Runs each job in a thread of a pool, which grows to one thread for each running job.

    A subclass implements `run_job` and `stop`.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._waiting_jobs: SimpleQueue[Job | str | None] = SimpleQueue()  # None ends the threads
        self._thread_count = 0  # without the threads of abandoned jobs
        self._thread_count_lock = threading.Lock()  # guards changes to `_thread_count`

    @abstractmethod
    def run_job(self, job: Job) -> JobOutcome:
        """Call `Dispatcher.begin_job`, run the job in this thread, and return its outcome."""

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._waiting_jobs.put(job)
        self._waiting_jobs.put(_END_OF_JOBS)
        if self._thread_count < len(self._dispatcher.running):
            self._grow_pool()

    def _grow_pool(self, lost_threads: int = 0) -> None:
        with self._thread_count_lock:
            self._thread_count -= lost_threads
            for _ in range(len(self._dispatcher.running) - self._thread_count):
                self._dispatcher.threads.start(self._job_loop)
                self._thread_count += 1

    def _job_loop(self) -> None:
        """A thread of the pool. Runs one job after another."""
        dispatcher = self._dispatcher
        waiting_jobs = self._waiting_jobs
        signals.IN_A_JOB.set(True)
        # With a single queue, this thread dispatches by itself, which saves two thread switches for
        # each dispatch. With several queues it must not: a server that hangs would keep the thread
        # from running the jobs of the other queues.
        only_consumer = dispatcher.consumers[0] if len(dispatcher.consumers) == 1 else None
        while job := waiting_jobs.get():
            if isinstance(job, Job) and not dispatcher.finish_job(job, self.run_job(job)):
                return  # the job was abandoned, so this thread no longer belongs to the pool
            del job  # its payload may be large
            if waiting_jobs.empty():
                if only_consumer:
                    dispatcher.dispatch(only_consumer)
                else:
                    dispatcher.request_dispatch()
        waiting_jobs.put(None)  # for the next thread

    def abandon(self, job: Job) -> None:
        self._grow_pool(lost_threads=1)

    def close(self) -> None:
        self._waiting_jobs.put(None)
