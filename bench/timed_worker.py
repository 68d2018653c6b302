"""Times workers in one long-lived process: python timed_worker.py URL

Each line of stdin has a concurrency and a number of messages. For each line, this script runs a
worker and prints the seconds that it took.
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
