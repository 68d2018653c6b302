"""What functions and commands share: a thread for each job that runs."""

import threading
from abc import abstractmethod
from queue import SimpleQueue

from qctl.worker import signals
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, Outcome
from qctl.worker.runners import Runner


class Threaded(Runner):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._threads = 0  # without those that are abandoned
        self._counting = threading.Lock()

    @abstractmethod
    def perform(self, job: Job) -> Outcome:
        """Begins by asking the dispatcher's `begin`."""

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._jobs.put(job)
        if self._threads < len(self._dispatcher.running):
            self._add_threads()

    def _add_threads(self, abandoned: int = 0) -> None:
        with self._counting:
            self._threads -= abandoned
            for _ in range(len(self._dispatcher.running) - self._threads):
                self._dispatcher.threads.start(self._serve)
                self._threads += 1

    def _serve(self) -> None:
        dispatcher, jobs = self._dispatcher, self._jobs
        signals.IN_A_JOB.set(True)
        # Dispatching here saves two changes of thread a script. With several queues, one whose
        # server hangs would keep this thread from the jobs of the others.
        only_lane = dispatcher.lanes[0] if len(dispatcher.lanes) == 1 else None
        while job := jobs.get():
            # While jobs wait for a thread, those that end gather for one script.
            if jobs.empty() and (only_lane is None or only_lane.ended):
                dispatcher.prompt()
            if not dispatcher.finish(job, self.perform(job)):
                return
            del job  # its payload may be large
            if jobs.empty():
                dispatcher.dispatch(only_lane) if only_lane else dispatcher.prompt()
        jobs.put(None)

    def abandon(self, job: Job) -> None:
        self._add_threads(abandoned=1)

    def close(self) -> None:
        self._jobs.put(None)
