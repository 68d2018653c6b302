"""What every actor has: a client, and a history of what it asks and what it hears."""

import itertools
import json
import os
import random
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import qctl
from tests.chaos import history

FAILURES = (qctl.Unavailable, qctl.Refused, qctl.OutcomeUnknown)


class Actor:
    def __init__(self, queue, path, replicas):
        self.path = Path(path)
        self.name = self.path.stem
        self.replicas = replicas
        self.client = qctl.connect(timeout=3, replicas=replicas)
        self.queue = self.client.queue(queue)
        self.chance = random.Random(f"{self.name} {self.path.stat().st_size}")
        self._turns = itertools.count()
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        os.write(self._file, b"\n")  # SIGKILL may have torn the last line

    def note(self, event, **fields):
        record = {"event": event, "time": time.time(), "pid": os.getpid(), **fields}
        os.write(self._file, json.dumps(record, separators=(",", ":")).encode() + b"\n")

    @contextmanager
    def asking(self, operation, queue, is_one_step=True, **question):
        """The body fills in the answer. Without one, the call may or may not have run."""
        turn, answer = next(self._turns), {}
        self.note("ask", turn=turn, operation=operation, queue=queue, **question)
        try:
            yield answer
        except FAILURES as error:
            is_unknown = isinstance(error, qctl.OutcomeUnknown) or error.partial or not is_one_step
            self.note("unknown" if is_unknown else "did-not-run", turn=turn)
            raise
        self.note("answer", turn=turn, **answer)

    def until_answered(self, call, operation, queue=None, **question):
        """`call` returns the fields of the answer."""
        while True:
            with suppress(*FAILURES):
                with self.asking(operation, queue or self.queue.name, **question) as answer:
                    answer |= call()
                return answer
            time.sleep(0.02)

    def latest_batch(self, path=None):
        records = history.read(path or self.path, 65536)
        return max((record["batch"] for record in records if "batch" in record), default=0)


def statuses_of(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except qctl.ClaimLost as lost:
        return lost.partial


def rows_of(claims):
    """Claims as a history has them."""
    return [[claim.id, claim.attempt, claim.receipt] for claim in claims]
