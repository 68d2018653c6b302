"""The actors that are real workers. Each one records its dispatches in its history."""

import json
import logging
import os
import sys
from pathlib import Path

import qctl
from qctl.worker import consumer
from tests.chaos.actors.jobs import Jobs
from tests.chaos.workload import KEYED, LEASE, NEXT, SPARE

_SLOTS, _JOB_TIMEOUT, _GRACE = 4, 0.6, 0.3
_ACK_VERBS = ("none", "whole", "tail", "missing")  # `AckVerb` in qctl/ops/dispatch.py


def commands(actor):
    from qctl.cli.app import run

    _record_dispatches(actor)
    flags = f"-c {_SLOTS} --lease {LEASE} --job-timeout {_JOB_TIMEOUT} --grace {_GRACE}"
    flags += f" --also {SPARE} --then {NEXT} --snooze 50ms --timeout 3 --replicas {actor.replicas}"
    job = str(Path(__file__).with_name("job.sh"))
    sys.exit(run(["work", actor.queue.name, *flags.split(), "--", job, str(actor.path)]))


def functions(actor):
    _work(actor, Jobs(actor).function)


def coroutines(actor):
    _work(actor, Jobs(actor).coroutine)


def _work(actor, handler):
    _record_dispatches(actor)
    logging.disable()  # hides the tracebacks of the jobs that fail on purpose
    qctl.Worker(
        actor.queue,
        handler,
        concurrency=_SLOTS,
        lease=LEASE,
        job_timeout=_JOB_TIMEOUT,
        grace=_GRACE,
        on_event=lambda event: os.write(2, json.dumps(event).encode() + b"\n"),
        **({"also": [SPARE], "then": NEXT} if actor.queue.name == KEYED else {}),
    ).run()


def _record_dispatches(actor):
    """Wrap `dispatch`, the only call with which a worker settles and claims messages."""
    dispatch = consumer.dispatch

    async def dispatch_and_record(claimer, acks, settlements, count, *more):
        settles = [["ack", acks]]
        settles += (
            ["ack" if verb in _ACK_VERBS else verb, [receipt]] for verb, receipt, *_ in settlements
        )
        request_fields = {"settles": settles, "claims": count > 0, "is_worker": True}
        with actor.recording_call("consume", claimer.store.name, **request_fields) as answer:
            statuses, claim_reply, *rest = await dispatch(claimer, acks, settlements, count, *more)
            answer["statuses"] = statuses
            answer["claims"] = [
                [each.id, attempt, receipt] for receipt, attempt, each in claim_reply.messages
            ]
        return statuses, claim_reply, *rest

    consumer.dispatch = dispatch_and_record
