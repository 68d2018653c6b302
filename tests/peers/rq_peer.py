"""Runs RQ for real_workers.py: python rq_peer.py TASK ARGUMENT..."""

import os
import sys
from datetime import timedelta

os.environ["RQ_KEY_PREFIX"] = os.environ["PEER_PREFIX"]

import steps
from redis import Redis
from rq import Queue, Retry, Worker

queue = Queue("mail", connection=Redis.from_url(os.environ["PEER_URL"]))


def publish(*names, **options):
    for name in names:
        if name == "later":
            queue.enqueue_in(timedelta(hours=1), "steps.step", name, steps.ARGUMENTS, job_id=name)
        else:
            queue.enqueue("steps.step", name, steps.ARGUMENTS, job_id=name, **options)


def stream():
    steps.stream(publish)


def work():
    Worker([queue], connection=queue.connection).work()


def abandon(count):
    """Publish and take `count` jobs, and then exit as a crashed worker would."""
    publish(*map(str, range(int(count))), retry=Retry(3))
    worker = Worker([queue], connection=queue.connection)
    while taken := Queue.dequeue_any([queue], None, connection=queue.connection):
        worker.prepare_execution(taken[0])
        worker.prepare_job_execution(taken[0], remove_from_intermediate_queue=True)


def strand():
    """Leave a job that a dying worker has popped, and a job whose parent has expired."""
    publish("popped")
    queue.connection.lpop(queue.key)
    publish("parent")
    publish("orphan", depends_on="parent")
    queue.connection.delete(queue.fetch_job("parent").key, queue.key)


def recover():
    """Run RQ's own recovery, once a line arrives on stdin."""
    worker = Worker([queue], connection=queue.connection)
    print("ready", flush=True)
    sys.stdin.readline()
    worker.clean_registries()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
