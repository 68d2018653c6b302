"""Runs RQ for the benchmarks: python rq_peer.py PORT TASK ARGUMENT...

The tasks `work` and `recover` time themselves, and print the seconds.
"""

import itertools
import json
import sys
import time

from redis import Redis
from rq import Queue, Retry, Worker


def publish(queue: Queue, path: str, retries: str = "") -> None:
    retry = Retry(int(retries)) if retries else None
    with open(path) as file:
        while batch := list(map(json.loads, itertools.islice(file, 1000))):
            queue.enqueue_many(
                [
                    Queue.prepare_data(
                        "builtins.len", (payload,), job_id=payload["id"], retry=retry
                    )
                    for payload in batch
                ]
            )


def work(queue: Queue) -> None:
    began = time.perf_counter()
    Worker([queue], connection=queue.connection).work(burst=True, logging_level="WARNING")
    print(time.perf_counter() - began)
    assert queue.count == queue.failed_job_registry.count == 0


def recover(queue: Queue) -> None:
    """Mark all jobs as started with an expired heartbeat, and time RQ's cleanup of them."""
    ids, registry = queue.get_job_ids(), queue.started_job_registry
    with queue.connection.pipeline(transaction=False) as pipe:
        for id in ids:
            pipe.hset(queue.job_class.key_for(id), "status", "started")
        pipe.zadd(registry.key, {f"{id}:dead": 1 for id in ids}).delete(queue.key).execute()
    began = time.perf_counter()
    registry.cleanup()
    print(time.perf_counter() - began)
    assert queue.count == len(ids)


if __name__ == "__main__":
    port, task, *arguments = sys.argv[1:]
    connection = Redis("127.0.0.1", int(port), socket_timeout=600)
    globals()[task](Queue("jobs", connection=connection), *arguments)
