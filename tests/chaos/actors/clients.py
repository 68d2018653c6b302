"""The actors that publish, consume, sweep and watch. An old release can run the first three."""

import itertools
import os
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

import qctl
from tests.chaos import workload
from tests.chaos.actors.actor import FAILURES, claim_rows, statuses_of
from tests.chaos.workload import BULK, KEYED, LEASE, NEXT, SPARE

_CHUNKS_A_SECOND = 3
_MAX_BACKLOG = {BULK: 6000, KEYED: 120, SPARE: 200, NEXT: 600}
_NON_ACK_VERBS = ("retry", "release", "snooze", "reject", "quarantine")
_NON_ACK_SHARE = {BULK: 0.002, KEYED: 0.3}


def configurer(actor):
    """Create a queue in the format of this actor's release, and exit."""
    actor.queue.config(**workload.POLICIES[actor.queue.name])


def producer(actor):
    """Publish numbered chunks, and occasionally publish an earlier chunk again."""
    queue = actor.queue
    downstream = [actor.client.queue(name) for name in (SPARE, NEXT) if queue.name == KEYED]

    def publish(chunk):
        ids = workload.ids_of(actor.name, queue.name, chunk)
        messages = [(id, "{}", workload.key_of(id)) if downstream else (id, "{}") for id in ids]
        # The first delayed chunk has priority too, so that no backlog can hide an early start.
        options = {"priority": chunk % 17 == 5, "delay": workload.delay_of(chunk)}
        actor.retry_until_answered(
            lambda: {"statuses": [each.status for each in queue.publish_many(messages, **options)]},
            "publish",
            chunk=chunk,
        )

    def is_backed_up():
        with suppress(*FAILURES):
            return any(
                each.inspect().pending > _MAX_BACKLOG[each.name] for each in (queue, *downstream)
            )

    for chunk in itertools.count(actor.latest_chunk()):
        due = time.monotonic() + 1 / _CHUNKS_A_SECOND
        publish(chunk)
        if actor.rng.random() < 0.05:
            publish(actor.rng.randint(0, chunk))
        time.sleep(max(0, due - time.monotonic()))
        while (downstream or chunk % 4 == 0) and is_backed_up():
            time.sleep(0.1)


def consumer(actor):
    """Claim a chunk, wait a moment, and settle each claim in a randomly chosen way."""
    queue, rng = actor.queue, actor.rng
    is_bulk = queue.name == BULK

    def ack_and_hand_on(receipt):
        return queue.ack(receipt, result=receipt, then=NEXT, payload=receipt)

    calls = {
        "ack": queue.ack if is_bulk else ack_and_hand_on,
        "retry": partial(queue.reject, retry=True),
        "release": partial(queue.release, front=True),
        "snooze": partial(queue.release, delay=0.05),
        "reject": queue.reject,
        "quarantine": lambda receipt: [queue.quarantine(receipt)],
    }

    # An old release claims few messages, so that the migration finds a backlog.
    count = (10 if actor.is_old_release else 1000) if is_bulk else 3

    def claim():
        claims = queue.claim(lease=LEASE, count=count, wait=0.2)
        return {"claims": claim_rows(claims)}

    def settle(verb, receipts):
        actor.retry_until_answered(
            lambda: {"statuses": statuses_of(calls[verb], *receipts)},
            "consume",
            is_atomic=is_bulk,
            settles=[[verb, receipts]],
        )

    while True:
        by_verb, renewed_at = defaultdict(list), time.monotonic()
        for _, _, receipt in actor.retry_until_answered(claim, "consume", claims=True)["claims"]:
            skips_ack = rng.random() < _NON_ACK_SHARE[queue.name]
            by_verb[rng.choice(_NON_ACK_VERBS) if skips_ack else "ack"].append(receipt)
        unsettled = []
        for verb, receipts in by_verb.items():
            takes_many = is_bulk and verb != "quarantine"
            unsettled += [(verb, receipts)] if takes_many else [(verb, [each]) for each in receipts]
        time.sleep(rng.uniform(0, 0.03))
        while unsettled:  # on a busy machine, these calls together can take longer than the lease
            if time.monotonic() > renewed_at + LEASE / 4 or rng.random() < 0.05:
                renewed_at = time.monotonic()
                with suppress(qctl.QctlError):
                    queue.renew(*(receipt for _, receipts in unsettled for receipt in receipts))
            settle(*unsettled.pop(0))


def sweeper(actor):
    """Run `qctl drain --every` on all queues."""
    from qctl.cli.app import run

    actor.record_event("request", call_number=0, operation="sweep", queue=BULK)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    run(["drain", *workload.QUEUES, "--every", "300ms"])


def watcher(actor):
    """Call `wait` and `status` on recently published messages."""
    (producer_history,) = actor.path.parent.glob(f"producer-{KEYED}*.jsonl")

    def read_state(operation, id):
        try:
            outcome = (
                actor.queue.wait(id, timeout=0.3) if operation == "wait" else actor.queue.status(id)
            )
        except qctl.NotDone as error:
            outcome = error.partial
        except qctl.TimedOut:
            return {"state": "open"}
        except qctl.NotFound:
            return {"state": "unknown"}
        state = "moved" if outcome.moved_to else outcome.state
        return {"state": state, "result": (outcome.result or b"").decode()}

    while True:
        chunk = max(0, actor.latest_chunk(producer_history) - actor.rng.randrange(6))
        id = actor.rng.choice(workload.ids_of(producer_history.stem, KEYED, chunk))
        operation = actor.rng.choice(["wait", "wait", "status"])
        actor.retry_until_answered(partial(read_state, operation, id), operation, id=id)
        time.sleep(0.05)
