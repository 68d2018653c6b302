"""qctl's side of the rows that call the library: python own_side.py URL TASK NUMBER

It prints the task's seconds. The release of format 2 runs it too.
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
warm_up.config(max_attempts=10)  # which creates it
globals()[task](warm_up, 0 if task == "drain" else 1)
began = time.perf_counter()
globals()[task](queue, int(number))
print(time.perf_counter() - began)
