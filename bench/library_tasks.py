"""Times one task of qctl's library, and prints the seconds.

Usage: python library_tasks.py URL TASK NUMBER

The qctl release that wrote format 2 runs this file too, so use only the API that it has.
"""

import sys
import time

import qctl


async def _nothing(job: qctl.Job) -> None: ...


def functions(queue: qctl.Queue, slots: int) -> None:
    qctl.Worker(queue, lambda job: None, concurrency=slots, until_empty=True).run()


def coroutines(queue: qctl.Queue, slots: int) -> None:
    qctl.Worker(queue, _nothing, concurrency=slots, until_empty=True).run()


def calls(queue: qctl.Queue, count: int) -> None:
    while claims := queue.claim(lease=30, count=count):
        queue.ack(*claims)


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
