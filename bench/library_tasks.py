"""Times one task of qctl's library, and prints the seconds.

Usage: python library_tasks.py URL TASK NUMBER
"""

import sys
import time
from pathlib import Path

import qctl
from qctl.connection import blocking
from qctl.format import envelope


async def _nothing(job: qctl.Job) -> None: ...


def functions(queue: qctl.Queue, slots: int) -> None:
    qctl.Worker(queue, lambda job: None, concurrency=slots, until_empty=True).run()


def coroutines(queue: qctl.Queue, slots: int) -> None:
    qctl.Worker(queue, _nothing, concurrency=slots, until_empty=True).run()


def calls(queue: qctl.Queue, count: int) -> None:
    while claims := queue.claim(lease=30, count=count):
        queue.ack(*claims)


def floor(queue: qctl.Queue, count: int) -> None:
    """Run floor.lua until the queue is empty, and parse each envelope. No job is made or run."""
    store = queue._source._store
    source = Path(__file__).with_name("floor.lua").read_bytes()
    sha = blocking.run(store.run_command("SCRIPT", "LOAD", source))
    command = "EVALSHA", sha, 6, *store.keys.all[:6], count
    claimed: list[bytes] = []
    while claimed := blocking.run(store.run_command(*command, *claimed[::2])):
        for stored_envelope in claimed[1::2]:
            envelope.parse(stored_envelope)


def drain(queue: qctl.Queue, count: int) -> None:
    assert queue.drain().reclaimed == count


url, task, number = sys.argv[1:]
queue = qctl.connect(url, namespace="qctl", timeout=120).queue("jobs")
warm_up = qctl.connect(url, namespace="warm-up").queue("jobs")
warm_up.config(max_attempts=10)  # creates the queue
globals()[task](warm_up, 0 if task == "drain" else 1)
began = time.perf_counter()
globals()[task](queue, int(number))
print(time.perf_counter() - began)
