"""The actors that publish batches, set schedules, and replace messages."""

import itertools
import time
from contextlib import suppress
from functools import partial

from tests.chaos import workload
from tests.chaos.actors.actor import FAILURES
from tests.chaos.workload import REPORTS, TIMED

_REPLACED_IDS = 5


def batcher(actor):
    """Publish numbered batches, and occasionally an earlier batch again."""

    def publish(chunk):
        rows = [(id, "{}") for id in workload.ids_of(actor.name, actor.queue.name, chunk)]
        results = actor.queue.publish_many(rows, batch=str(chunk), then=REPORTS)
        return {"statuses": [each.status for each in results]}

    for chunk in itertools.count(actor.latest_chunk()):
        for each in (chunk, actor.rng.randint(0, chunk))[: actor.rng.choice([1, 1, 2])]:
            actor.retry_until_answered(
                partial(publish, each), "publish", is_atomic=False, chunk=each
            )
        with suppress(*FAILURES):  # as a deploy does. This must neither skip nor repeat a tick
            name = actor.rng.choice(workload.SCHEDULES)
            actor.client.queue(TIMED).schedule.set(name, **workload.SCHEDULE_OPTIONS)
        time.sleep(0.7)


def replacer(actor):
    """Replace a few ids in turn. Each payload is a version number, which only rises."""

    def replace(id, version):
        key = "shared" if id in ("0", "1") else None
        delay = actor.rng.choice([0, 0, 0.1])
        result = actor.queue.publish([version], id=id, key=key, delay=delay, replace=True)
        return {"status": result.status}

    for version in itertools.count(actor.latest_chunk()):
        id = str(version // 3 % _REPLACED_IDS)  # three in a row, so that some find a running job
        actor.retry_until_answered(partial(replace, id, version), "replace", id=id, chunk=version)
        time.sleep(actor.rng.expovariate(15))
