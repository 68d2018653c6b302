"""Fixtures that hold a worker's jobs, and that run workers in threads."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until


class Gate:
    """Makes jobs wait until the test calls `open`.

    A job that runs `script` starts a child process, records both pids, and then waits.
    """

    def __init__(self, folder):
        self._pids, self._open = folder / "pids", folder / "open"
        self._pids.touch()
        pids, is_open = shlex.quote(str(self._pids)), shlex.quote(str(self._open))
        self.script = f"(until [ -e {is_open} ]; do sleep 0.02; done) & echo $$ $! >>{pids}; wait"

    def arrivals(self):
        """Return `[pid, child's pid]` for each job that has reached the gate."""
        return [list(map(int, line.split())) for line in self._pids.read_text().splitlines()]

    def wait_for(self, count):
        """Wait for `count` jobs to arrive. Return the pids of those jobs and of their children."""
        wait_until(lambda: len(self.arrivals()) >= count, f"{count} jobs to arrive")
        return [pid for pids in self.arrivals()[:count] for pid in pids]

    def open(self):
        self._open.touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


class WorkerThread:
    """A Worker in a thread of this process."""

    def __init__(self, pool, queue, handler, **options):
        self.log = []
        self.worker = Worker(queue, handler, **{"grace": 0, "on_event": self.log.append} | options)
        self.ended = pool.submit(self.worker.run)

    def events(self, name):
        return [event for event in self.log if event["event"] == name]

    def wait_for(self, name, count=1):
        wait_until(lambda: len(self.events(name)) >= count, f"{count} of the event {name}", 30)
        return self.events(name)[count - 1]

    def stop(self):
        self.worker.stop()
        return self.ended.exception()


@pytest.fixture
def running():
    """A function that starts a `WorkerThread`, which is stopped when the test ends.

    List this fixture after the rig in a test's arguments. The workers then stop before the rig
    checks its queue.
    """
    with ThreadPoolExecutor(100) as pool, ExitStack() as cleanup:

        def start(queue, handler, **options):
            started = WorkerThread(pool, queue, handler, **options)
            cleanup.callback(started.stop)
            return started

        yield start
