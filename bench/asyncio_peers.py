"""Times a worker of SAQ, streaq or taskiq: python asyncio_peers.py URL PEER LINES SLOTS

It enqueues one job for each line of the file LINES. It prints the seconds from the start of the
first job to the start of the last. All three systems run on uvloop.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import saq
import streaq
import taskiq_redis
import uvloop
from taskiq.receiver import Receiver
from taskiq.serializers import ORJSONSerializer

url, peer, path, slots = sys.argv[1:]
payloads = list(map(json.loads, Path(path).read_text().splitlines()))
starts: list[float] = []


def record_start() -> None:
    starts.append(time.perf_counter())
    if len(starts) == len(payloads):
        print(starts[-1] - starts[0], flush=True)
        os._exit(0)


async def with_saq() -> None:
    async def job(context: object, data: object) -> None:
        record_start()

    queue = saq.Queue.from_url(url)
    for data in payloads:
        await queue.enqueue("job", data=data)
    await saq.Worker(queue, [("job", job)], concurrency=int(slots)).start()


async def with_streaq() -> None:
    def new_worker() -> tuple[streaq.Worker, object]:
        worker = streaq.Worker(redis_url=url, concurrency=int(slots))

        @worker.task(name="job", ttl=0)  # keeps no result
        async def job(data: object) -> None:
            record_start()

        return worker, job

    producer, job = new_worker()
    async with producer:
        await producer.enqueue_many([job.enqueue(data) for data in payloads])
    await new_worker()[0].run_async()


async def with_taskiq() -> None:
    """RedisStreamBroker is taskiq's only Redis broker that acks. No result backend is set."""
    broker = taskiq_redis.RedisStreamBroker(url).with_serializer(ORJSONSerializer())

    @broker.task("job")
    async def job(data: object) -> None:
        record_start()

    await broker.startup()
    for data in payloads:
        await job.kiq(data)
    count = int(slots)
    receiver = Receiver(broker, validate_params=False, max_async_tasks=count, max_prefetch=count)
    await receiver.listen(asyncio.Event())


uvloop.run({"saq": with_saq, "streaq": with_streaq, "taskiq": with_taskiq}[peer]())
