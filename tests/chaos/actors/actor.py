"""What all actors share: a qctl client, and a history file of their requests and the answers."""

import itertools
import os
import time
from contextlib import contextmanager, suppress

import qctl
from tests.chaos import history
from tests.chaos.actors.recorder import Recorder

FAILURES = (qctl.Unavailable, qctl.Refused, qctl.OutcomeUnknown)


class Actor(Recorder):
    def __init__(self, queue, path, replicas, is_old_release):
        super().__init__(path, os.getpid())
        self.replicas = replicas
        self.is_old_release = is_old_release
        self.client = qctl.connect(timeout=3, replicas=replicas)
        self.queue = self.client.queue(queue)
        self._call_numbers = itertools.count()

    @contextmanager
    def recording_call(self, operation, queue, is_atomic=True, **request_fields):
        """Record a request, run the `with` block, and record how the call ended.

        The block fills in the yielded answer. If the block fails, the history says either that the
        call did not run, or that its outcome is unknown. A failed call that is not atomic always
        has an unknown outcome.
        """
        call_number, answer = next(self._call_numbers), {}
        self.record_event(
            "request", call_number=call_number, operation=operation, queue=queue, **request_fields
        )
        try:
            yield answer
        except FAILURES as error:
            is_unknown = isinstance(error, qctl.OutcomeUnknown) or error.partial or not is_atomic
            self.record_event("unknown" if is_unknown else "did-not-run", call_number=call_number)
            raise
        self.record_event("answer", call_number=call_number, **answer)

    def retry_until_answered(self, call, operation, queue=None, **request_fields):
        """Repeat `call` until it succeeds, and record every try. `call` returns the answer."""
        while True:
            with suppress(*FAILURES):
                with self.recording_call(
                    operation, queue or self.queue.name, **request_fields
                ) as answer:
                    answer |= call()
                return answer
            time.sleep(0.02)

    def latest_chunk(self, path=None):
        """Return the number of the last chunk in a producer's history, by default this actor's."""
        records = history.read(path or self.path, 65536)
        return max((record["chunk"] for record in records if "chunk" in record), default=0)


def statuses_of(call, *arguments, **options):
    """Return the statuses of a settlement, even if some of its claims were lost."""
    try:
        return call(*arguments, **options)
    except qctl.ClaimLost as lost:
        return lost.partial


def claim_rows(claims):
    """Return the claims in the form in which a history stores them."""
    return [[claim.id, claim.attempt, claim.receipt] for claim in claims]
