"""Runs Dramatiq for real_workers.py: python dramatiq_peer.py TASK ARGUMENT..."""

import os
import sys
import threading

os.environ["dramatiq_queue_prefetch"] = "1"  # noqa: SIM112

import dramatiq
import steps
from dramatiq.brokers.redis import RedisBroker

# With no chance of maintenance, Dramatiq's own recovery is off.
broker = RedisBroker(
    url=os.environ["PEER_URL"], namespace=os.environ["PEER_PREFIX"], maintenance_chance=0
)
broker.broker_id = f"w{os.getpid()}"
# A dead letter has the traceback of its last retry, so there has to be a retry.
retries = {"max_retries": 1, "min_backoff": 10, "max_backoff": 10}
step = dramatiq.actor(steps.step, broker=broker, queue_name="mail", **retries)


def publish(*names):
    for name in names:
        message = step.message(name, steps.ARGUMENTS).copy(message_id=name)
        broker.enqueue(message, delay=3600_000 if name == "later" else None)


def stream():
    steps.stream(publish)


def work():
    dramatiq.Worker(broker, worker_threads=1).start()
    threading.Event().wait()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
