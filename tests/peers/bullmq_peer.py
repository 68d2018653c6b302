"""Runs BullMQ's Python client for real_workers.py: python bullmq_peer.py TASK ARGUMENT..."""

import asyncio
import itertools
import os
import sys

import steps
from bullmq import Queue, Worker

OPTIONS = {"connection": os.environ["PEER_URL"], "prefix": os.environ["PEER_PREFIX"]}


async def publish(*names):
    queue = Queue("mail", OPTIONS)
    for name in names:
        options = {"jobId": name, "delay": 3600_000 if name == "later" else 0}
        await queue.add("steps.step", {"name": name, "arguments": steps.ARGUMENTS}, options)
    await queue.close()


async def stream():
    for number in itertools.count():
        await asyncio.gather(publish(f"s{number}"), asyncio.sleep(0.05))


async def work():
    async def step(job, token):
        await asyncio.to_thread(steps.step, **job.data)

    worker = Worker("mail", step, OPTIONS | {"stalledInterval": 3600_000})
    await asyncio.Event().wait()
    await worker.close()


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
