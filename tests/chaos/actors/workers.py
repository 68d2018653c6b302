"""Real workers, with a tap on the one script by which they settle and claim."""

import json
import logging
import os
import sys
from pathlib import Path

import qctl
from qctl.worker import consumer
from tests.chaos.actors.jobs import Jobs
from tests.chaos.terms import KEYED, LEASE, NEXT, SPARE

_SLOTS, _JOB_TIMEOUT, _GRACE = 4, 0.6, 0.3
_ACKS = ("none", "whole", "tail", "missing")  # as dispatch names those with a result


def commands(actor):
    from qctl.cli.app import run

    _tap(actor)
    flags = f"-c {_SLOTS} --lease {LEASE} --job-timeout {_JOB_TIMEOUT} --grace {_GRACE}"
    flags += f" --also {SPARE} --then {NEXT} --snooze 50ms --timeout 3 --replicas {actor.replicas}"
    job = str(Path(__file__).with_name("job.sh"))
    sys.exit(run(["work", actor.queue.name, *flags.split(), "--", job, str(actor.path)]))


def functions(actor):
    _work(actor, Jobs(actor).function)


def coroutines(actor):
    _work(actor, Jobs(actor).coroutine)


def _work(actor, handler):
    _tap(actor)
    logging.disable()  # the tracebacks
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


def _tap(actor):
    dispatch = consumer.dispatch

    async def noting(claimer, acks, others, count, *more):
        settles = [["ack", acks]]
        settles += (["ack" if verb in _ACKS else verb, [receipt]] for verb, receipt, *_ in others)
        question = {"settles": settles, "claims": count > 0, "is_worker": True}
        with actor.asking("consume", claimer.store.name, **question) as answer:
            statuses, taken = await dispatch(claimer, acks, others, count, *more)
            answer["statuses"] = statuses
            answer["claims"] = [[each.id, n, receipt] for receipt, n, each in taken.messages]
        return statuses, taken

    consumer.dispatch = noting
