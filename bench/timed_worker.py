"""Times workers in one long-lived process: python timed_worker.py URL

Each line of stdin gives slots and a count of messages. The answer is the seconds of that run.
"""

import sys
import time

import qctl

queue = qctl.connect(sys.argv[1], namespace="qctl").queue("jobs")
for line in sys.stdin:
    slots, count = map(int, line.split())
    began = time.perf_counter()
    totals = qctl.Worker(queue, lambda job: None, concurrency=slots, max_jobs=count).run()
    assert totals.acked == count
    print(time.perf_counter() - began, flush=True)
