"""The actor that looks at the queues after every fault. No fault affects its process.

For each line of stdin, it takes one look and then prints an empty line. The line has the name of
the queue whose server the fault has hit, and "stopped" if that server still refuses work.
"""

import itertools
import os
import sys
from pathlib import Path

import qctl
from qctl.connection import blocking
from qctl.connection.transport import Call
from tests.chaos import workload
from tests.chaos.rules.totals import OF_LOST_KEYS
from tests.chaos.workload import CANARY, QUEUES

# The jobs fail on purpose all the time, which must not be the reason for a verdict.
_IGNORING_FAILED_JOBS = dict.fromkeys(
    ("max_failed", "max_quarantined", "max_blocked_keys", "max_expired", "max_ids"), "off"
)
_CHECK_INDEX = Path(__file__).with_name("check_index.lua").read_bytes()
_INDEX_PARTS = "ids", "claims", "waiting", "followers", "failed", "quarantine", "batches"


def monitor(actor):
    client = qctl.connect(timeout=30)
    impatient_client = qctl.connect(timeout=0.2)
    stores = [client.queue(name)._source._store for name in QUEUES]
    cursors = dict.fromkeys(QUEUES, 0)
    canaries = itertools.count()
    for line in sys.stdin:
        queue, *is_stopped = line.split()
        if is_stopped:
            _record_verdict(actor, impatient_client, queue, is_stopped=True)
        else:
            for store in stores:
                cursors[store.name] = _check_index(actor, store, cursors[store.name])
            (view,) = client.inspect(queue)
            for finding in view.findings:
                if finding.topic in OF_LOST_KEYS:
                    actor.record_event("loss", text=f"{queue}: {finding.text}")
            _record_verdict(actor, client, CANARY, is_stopped=False)
            _publish_canary(actor, next(canaries))
        os.write(1, b"\n")


def _check_index(actor, store, cursor):
    """Run check_index.lua, and return the cursor for the next run."""
    keys = store.keys.pending, *map(store.keys.part, _INDEX_PARTS)
    call = Call(("EVAL", _CHECK_INDEX, len(keys), *keys, cursor), store.keys.slot)
    is_complete, cursor, problems = blocking.run(store.run(call))
    problems = [problem.decode() for problem in problems[:3]]
    actor.record_event("index", queue=store.name, is_complete=is_complete, problems=problems)
    return cursor


def _record_verdict(actor, client, queue, is_stopped):
    thresholds = _IGNORING_FAILED_JOBS if is_stopped else {"max_age": workload.MAX_AGE}
    with actor.recording_call("check", queue, is_stopped=is_stopped) as answer:
        try:
            result = client.check(queue, **thresholds)
            answer |= {"status": result.status, "problems": result.problems}
        except qctl.Unavailable as error:
            answer |= {"status": "unknown", "problems": [error.cause]}


def _publish_canary(actor, number):
    (id,) = workload.ids_of(actor.name, CANARY, number)
    actor.retry_until_answered(
        lambda: {"statuses": [actor.queue.publish("{}", id=id).status]}, "publish", chunk=number
    )
