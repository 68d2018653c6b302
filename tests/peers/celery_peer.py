"""Runs Celery for real_workers.py: python celery_peer.py TASK ARGUMENT..."""

import os
import sys

import steps
from celery import Celery

OPTIONS = {"visibility_timeout": 86400, "global_keyprefix": os.environ["PEER_PREFIX"]}

app = Celery("peer", broker=os.environ["PEER_URL"])
app.conf.update(task_acks_late=True, task_default_queue="mail", broker_transport_options=OPTIONS)
step = app.task(name="steps.step")(steps.step)


def publish(*names):
    for name in names:
        options = {"later": {"countdown": 3600}, "urgent": {"priority": 5}}.get(name, {})
        step.apply_async([name, steps.ARGUMENTS], task_id=name, **options)


def stream():
    steps.stream(publish)


def work(prefetch="1"):
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(
        ["worker", "-P", "threads", "-c", "1", "--prefetch-multiplier", prefetch, *quiet]
    )


def abandon(count):
    """Publish and take `count` jobs, and then exit as a crashed worker would."""
    publish(*map(str, range(int(count))))
    channel = app.connection().default_channel
    while channel.basic_get("mail"):
        pass
    os._exit(0)  # a normal exit would put the jobs back


def recover():
    """Run Celery's own recovery, once a line arrives on stdin."""
    channel = app.connection(transport_options=OPTIONS | {"visibility_timeout": 0}).default_channel
    print("ready", flush=True)
    sys.stdin.readline()
    channel.qos.restore_visible(start=None, num=None, interval=1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
