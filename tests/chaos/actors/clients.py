"""The actors that call the library themselves."""

import itertools
import os
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

import qctl
from tests.chaos import terms
from tests.chaos.actors.actor import FAILURES, rows_of, statuses_of
from tests.chaos.terms import BULK, KEYED, LEASE, NEXT, SPARE

_BATCHES_A_SECOND = 20
_BACKLOG = {BULK: 6000, KEYED: 120, SPARE: 200, NEXT: 600}
_UNDONE = ("retry", "release", "snooze", "reject", "quarantine")
_UNDONE_SHARE = {BULK: 0.002, KEYED: 0.3}


def producer(actor):
    """Publishes numbered batches, and now and then an old one again."""
    queue = actor.queue
    downstream = [actor.client.queue(name) for name in (SPARE, NEXT) if queue.name == KEYED]

    def publish(batch):
        ids = terms.ids_of(actor.name, queue.name, batch)
        messages = [(id, "{}", terms.key_of(id)) if downstream else (id, "{}") for id in ids]
        # The first delayed batch has priority too, so that no backlog can hide an early start.
        options = {"priority": batch % 17 == 5, "delay": terms.delay_of(batch)}
        actor.until_answered(
            lambda: {"statuses": [each.status for each in queue.publish_many(messages, **options)]},
            "publish",
            batch=batch,
        )

    def is_backed_up():
        with suppress(*FAILURES):
            return any(q.inspect().pending > _BACKLOG[q.name] for q in (queue, *downstream))

    for batch in itertools.count(actor.latest_batch()):
        due = time.monotonic() + 1 / _BATCHES_A_SECOND
        publish(batch)
        if actor.chance.random() < 0.05:
            publish(actor.chance.randint(0, batch))
        time.sleep(max(0, due - time.monotonic()))
        while (downstream or batch % 4 == 0) and is_backed_up():
            time.sleep(0.1)


def consumer(actor):
    """Claims a batch, holds it for a moment, and settles it in every way."""
    queue, chance = actor.queue, actor.chance
    is_bulk = queue.name == BULK
    calls = {
        "ack": queue.ack if is_bulk else lambda r: queue.ack(r, result=r, then=NEXT, payload=r),
        "retry": partial(queue.reject, retry=True),
        "release": partial(queue.release, front=True),
        "snooze": partial(queue.release, delay=0.05),
        "reject": queue.reject,
        "quarantine": lambda receipt: [queue.quarantine(receipt)],
    }

    def claim():
        claims = queue.claim(lease=LEASE, count=1000 if is_bulk else 3, wait=0.2)
        return {"claims": rows_of(claims)}

    def settle(verb, receipts):
        actor.until_answered(
            lambda: {"statuses": statuses_of(calls[verb], *receipts)},
            "consume",
            is_one_step=is_bulk,
            settles=[[verb, receipts]],
        )

    while True:
        by_verb, renewed = defaultdict(list), time.monotonic()
        for _, _, receipt in actor.until_answered(claim, "consume", claims=True)["claims"]:
            is_undone = chance.random() < _UNDONE_SHARE[queue.name]
            by_verb[chance.choice(_UNDONE) if is_undone else "ack"].append(receipt)
        left = []
        for verb, receipts in by_verb.items():
            takes_many = is_bulk and verb != "quarantine"
            left += [(verb, receipts)] if takes_many else [(verb, [each]) for each in receipts]
        time.sleep(chance.uniform(0, 0.03))
        while left:  # on a busy machine, these calls together can take longer than the lease
            if time.monotonic() > renewed + LEASE / 4 or chance.random() < 0.05:
                renewed = time.monotonic()
                with suppress(qctl.QctlError):
                    queue.renew(*(receipt for _, receipts in left for receipt in receipts))
            settle(*left.pop(0))


def sweeper(actor):
    from qctl.cli.app import run

    actor.note("ask", turn=0, operation="sweep", queue=BULK)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    run(["drain", *terms.QUEUES, "--every", "300ms"])


def watcher(actor):
    """Asks what has become of recent messages."""
    (source,) = actor.path.parent.glob(f"producer-{KEYED}*.jsonl")

    def look(operation, id):
        try:
            story = actor.queue.wait(id, timeout=0.3) if operation == "wait" else status(id)
        except qctl.NotDone as error:
            story = error.partial
        except qctl.TimedOut:
            return {"state": "open"}
        except qctl.NotFound:
            return {"state": "unknown"}
        state = "moved" if story.moved_to else story.state
        return {"state": state, "result": (story.result or b"").decode()}

    status = actor.queue.status
    while True:
        batch = max(0, actor.latest_batch(source) - actor.chance.randrange(6))
        id = actor.chance.choice(terms.ids_of(source.stem, KEYED, batch))
        operation = actor.chance.choice(["wait", "wait", "status"])
        actor.until_answered(partial(look, operation, id), operation, id=id)
        time.sleep(0.05)
