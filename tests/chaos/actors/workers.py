"""The actors that are real workers. Each one records its dispatches in its history."""

import json
import logging
import os
import sys
from pathlib import Path

import qctl
from qctl.worker import consumer
from tests.chaos.actors.jobs import Jobs
from tests.chaos.workload import KEYED, LATEST, LEASE, NEXT, REPORTS, ROWS, SPARE, TIMED

_SLOTS, _JOB_TIMEOUT, _GRACE = 4, 0.6, 0.3
_ACK_VERBS = ("none", "whole", "tail", "missing")  # `AckVerb` in qctl/ops/dispatch.py
_OPTIONS_BY_QUEUE = {
    KEYED: {"also": [SPARE], "then": NEXT},
    ROWS: {"also": [REPORTS, TIMED, LATEST]},
}


def commands(actor):
    _record_dispatches(actor)
    _run_work(actor, "--snooze", "50ms", "--", Path(__file__).with_name("job.sh"), actor.path)


def persistent(actor):
    _record_dispatches(actor, puts_receipt_in_payload=True)
    child = sys.executable, "-S", "-m", "tests.chaos.actors.child", actor.path, actor.pid
    _run_work(actor, "--snooze", "50ms", "--persistent", "--recycle-after", 50, "--", *child)


def call(actor):
    _record_dispatches(actor, puts_receipt_in_payload=True)
    os.environ |= {"CHAOS_HISTORY": str(actor.path), "CHAOS_WORKER": str(actor.pid)}
    function = "tests.chaos.actors.jobs:in_child"
    _run_work(actor, "--call", function, "--processes", 2, "--recycle-after", 200)


def _run_work(actor, *arguments):
    from qctl.cli.app import run

    flags = f"-c {_SLOTS} --lease {LEASE} --job-timeout {_JOB_TIMEOUT} --grace {_GRACE}"
    flags += f" --also {SPARE} --then {NEXT} --timeout 3 --replicas {actor.replicas}"
    sys.exit(run(["work", actor.queue.name, *flags.split(), *map(str, arguments)]))


def reliable(actor):
    _work(actor, Jobs(actor, endings=["succeed"]).function)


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
        **_OPTIONS_BY_QUEUE.get(actor.queue.name, {}),
    ).run()


def _record_dispatches(actor, puts_receipt_in_payload=False):
    """Wrap `dispatch`, the only call with which a worker settles and claims messages.

    A long-lived child gets no receipt, and needs the receipt for its records.
    """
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
        if puts_receipt_in_payload:
            claim_reply.messages[:] = (
                (receipt, attempt, each._replace(payload=b'{"receipt":"%s"}' % receipt.encode()))
                for receipt, attempt, each in claim_reply.messages
            )
        return statuses, claim_reply, *rest

    consumer.dispatch = dispatch_and_record
