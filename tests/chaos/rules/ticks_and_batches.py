"""Rules that each tick and each batch's completion happens exactly once."""

import json
from collections import defaultdict

from qctl.format.schedule_record import tick_id
from tests.chaos import workload
from tests.chaos.workload import REPORTS, ROWS, TIMED


def _acks(deliveries):
    """Return the deliveries that were acked, and the last delivery too if its ack is in doubt."""
    return [
        each
        for each in deliveries
        if each.may_be_acked and (each.is_settled or each is deliveries[-1])
    ]


def each_tick_runs_once(history, ticks_by_schedule, published_count):
    """`ticks_by_schedule` has the ticks that fell due before the schedules were paused."""
    timed = history.queues[TIMED]
    due_ids = {tick_id(name, tick) for name, ticks in ticks_by_schedule.items() for tick in ticks}
    for id in due_ids | timed.deliveries.keys():
        deliveries = timed.deliveries.get(id, ())
        if not _acks(deliveries):
            yield "a tick never ran", id
        elif len(_acks(deliveries)) > 1:
            yield "a tick ran twice", id
        elif deliveries[0].time < timed.sent[id]:
            yield "ran before its time", id
    if published_count > len(timed.deliveries):
        yield "a tick ran twice", f"{published_count} were published"


def each_batch_completes_once(history, faults):
    """A completion comes after every job of its batch, and counts the job that a job has added."""
    rows = history.queues[ROWS]
    ids_by_batch = defaultdict(list)
    for id in rows.sent:
        ids_by_batch[workload.number_of(id.rstrip("+")) // workload.CHUNK_SIZE[ROWS]].append(id)
    acks_by_batch = defaultdict(list)
    for id, deliveries in history.queues[REPORTS].deliveries.items():
        batch = int(id.removeprefix(f"{ROWS}/").partition("@")[0])
        acks_by_batch[batch] += _acks(deliveries)
        if not all(_was_acked_by(rows, row, deliveries[0].time) for row in ids_by_batch[batch]):
            yield "a batch completed early", id

    size = workload.CHUNK_SIZE[ROWS] + 1
    for batch, ids in ids_by_batch.items():
        acks = acks_by_batch[batch]
        if not acks and ids[0] in rows.accepted:
            yield "a batch never completed", batch
        elif len(acks) > 1:
            yield "a batch completed twice", batch
        elif acks:
            counts = json.loads(history.successes[acks[0].receipt]["payload"])
            if not counts["total"] == counts["done"] == size:
                yield "a batch completed early", counts


def _was_acked_by(rows, id, time):
    deliveries = rows.deliveries.get(id, ())
    return any(each.may_be_acked and each.settle_requested_at < time for each in deliveries)
