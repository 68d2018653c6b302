import shlex

import pytest

from qctl.testing.sandbox import wait_until


class Gate:
    """Holds jobs until it is opened. Each notes its pid, and that of a child, on arrival."""

    def __init__(self, folder):
        self._pids, self._open = folder / "pids", folder / "open"
        self._pids.touch()
        pids, is_open = shlex.quote(str(self._pids)), shlex.quote(str(self._open))
        self.script = f"(until [ -e {is_open} ]; do sleep 0.02; done) & echo $$ $! >>{pids}; wait"

    def arrivals(self):
        return [list(map(int, line.split())) for line in self._pids.read_text().splitlines()]

    def wait_for(self, count):
        """The pids of the first jobs and their children."""
        wait_until(lambda: len(self.arrivals()) >= count, f"{count} jobs to arrive")
        return [pid for pids in self.arrivals()[:count] for pid in pids]

    def open(self):
        self._open.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)
