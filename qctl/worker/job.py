"""A job, how it can end, and what runs it."""

import json
import time
from typing import Any, Literal, NamedTuple, Protocol

from qctl.models import Claim

Cancellation = Literal["lost", "timeout", "shutdown"]
TAIL_BYTES = 2048  # of a job's stderr or traceback, kept in its reason


class Job:
    """One run of a message, as a handler gets it."""

    __slots__ = ("_cancellation", "_receipt", "_started", "attempt", "id", "payload", "queue")

    def __init__(self, claim: Claim) -> None:
        self.queue = claim.queue
        self.id = claim.id
        self.attempt = claim.attempt
        self.payload = claim.payload
        self._receipt = claim.receipt
        self._started = time.monotonic()
        self._cancellation: Cancellation | None = None

    def json(self) -> Any:
        """The payload, parsed."""
        return json.loads(self.payload)

    @property
    def cancelled(self) -> bool:
        """True once the claim is lost, the timeout has passed or shutdown's grace is over.

        A long handler should then return. Whatever it returns or raises is ignored.
        """
        return self._cancellation is not None

    def __repr__(self) -> str:
        return f"<qctl.Job {self.id!r} of {self.queue!r}, attempt {self.attempt}>"


class Outcome(NamedTuple):
    """`cause` goes to the log. `detail` may quote the payload, so it goes only to the reason.

    "interrupted" is a death by a shutdown signal, and "unstarted" a job that never ran.
    """

    kind: Literal["done", "retry", "fail", "interrupted", "unstarted", Cancellation]
    cause: str = ""
    detail: str = ""


DONE = Outcome("done")


class Runner(Protocol):
    """Runs one slot's jobs, one at a time."""

    def run(self, job: Job) -> Outcome:
        """The outcome of a job that was cancelled before it ended is its cancellation."""

    def stop(self, job: Job, hard: bool) -> bool:
        """Called from another thread. False means that there is nothing to stop yet."""

    def close(self) -> None: ...
