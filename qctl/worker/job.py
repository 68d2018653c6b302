"""A job, and how it can end."""

import json
import time
from types import EllipsisType
from typing import Any, Literal, NamedTuple, Self

from qctl import redaction
from qctl.errors import InvalidInput, PermanentFailure
from qctl.format import checks, hand_on
from qctl.format import payload as payloads
from qctl.format import result as results
from qctl.format.hand_on import Handing
from qctl.format.result import Result
from qctl.models import Claim, Duration, Payload

# Why a job is stopped. "outage" is that its lease can no longer be shown to hold.
Cancellation = Literal["lost", "timeout", "shutdown", "outage"]

TAIL_BYTES = 2048  # of a job's stderr or traceback, kept in its reason
KILL_AFTER = 2.0  # seconds between asking a job to stop and making it
STOP_WITHIN = KILL_AFTER + 0.5  # seconds in which a job that can be killed has ended


class Snooze(Exception):
    """Raised by a handler to have its message come back after `seconds`, with no attempt spent."""

    def __init__(self, seconds: Duration) -> None:
        self.seconds = checks.offset("snooze", seconds) / 1000
        super().__init__(self.seconds)


class _CannotHandOn(InvalidInput, PermanentFailure):
    """Another attempt would repeat the job's work, and then fail again."""


class Outcome(NamedTuple):
    """`cause` goes to the log. `detail` may quote the payload, so it goes only to the reason.

    "unstarted" is a job that never ran, and `delay` the seconds of a "snooze". A tracked job that
    is "done" has a `result`, and any may have messages that are `next`.
    """

    kind: Literal["done", "retry", "fail", "snooze", "unstarted", Cancellation]
    cause: str = ""
    detail: str = ""
    delay: float = 0
    result: Result | None = None
    next: Handing | None = None


DONE = Outcome("done")
NEVER_STARTED = Outcome("unstarted", "it was never started")


class Job:
    """One run of a message, as a handler gets it."""

    __slots__ = (
        "_cancellation",
        "_excused",
        "_has_begun",
        "_is_tracked",
        "_lane",
        "_next",
        "_progress",
        "_receipt",
        "_renewed",
        "_seen_cancellation",
        "_started",
        "attempt",
        "id",
        "key",
        "payload",
        "queue",
    )

    def __init__(self, claim: Claim) -> None:
        """For calling a handler by hand."""
        self._set(claim.queue, claim.id, claim.attempt, claim.payload, claim.receipt, 0, 0)
        self.key = claim.key

    def _set(
        self, queue: str, id: str, attempt: int, payload: bytes, receipt: str, lane: int, now: float
    ) -> Self:
        """A worker calls this on a blank job, since a `Claim` is slow to make."""
        self.queue = queue
        self.id = id
        self.attempt = attempt
        self.payload = payload
        self._receipt = receipt
        self._lane = lane  # the place of its queue among the worker's
        self._renewed = now  # when the call that last set its deadline was sent
        self._started = now
        self._excused = 0.0  # seconds for which others have kept the job from running
        self._has_begun = self._is_tracked = False
        self._next: Handing | None = None
        self._progress: tuple[float, str] | None = None  # with its monotonic time
        self._cancellation: Cancellation | None = None
        self._seen_cancellation: Cancellation | None = None  # once it has reached the job
        return self

    def json(self) -> Any:
        """The payload, parsed."""
        return json.loads(self.payload)

    def progress(self, text: str) -> None:
        """Say how far the job has come, for `qctl inspect`. It waits for nothing."""
        self._progress = time.monotonic(), str(text)[: checks.PROGRESS_BYTES + redaction.MARGIN]

    def then(
        self,
        queue: str,
        payload: Payload,
        *,
        id: str | None = None,
        key: str | EllipsisType | None = ...,
        raw: bool = False,
    ) -> None:
        """Hand a message on to the queue of that name, if and when this job is acked.

        The message keeps this job's id and key, unless it is given others. The second message to
        one queue adds "#2" to that id, and so on. The first adds "#1" if the id already ends in
        such a number. `key=None` is no key. An empty payload is left out, unless `raw`.
        """
        try:
            checks.flags(raw=raw)
            if raw or not hand_on.is_empty(payload):
                self._handing().add(queue, payloads.encode(payload, raw=raw), id, key)
        except InvalidInput as error:
            raise _CannotHandOn(f"cannot hand on: {error.cause}") from None

    def _handing(self) -> Handing:
        if self._next is None:
            self._next = Handing(self.queue, self.id)
        return self._next

    def _done(self, output: Any, then: str | None) -> Outcome:
        """It has succeeded, and its stdout or its handler gave this."""
        if then is not None and not hand_on.is_empty(output):
            try:
                self._handing().add(then, hand_on.encode_output(output))
            except InvalidInput as error:
                return Outcome("fail", f"cannot hand on: {error.cause}")
        if not (self._is_tracked or self._next):
            return DONE
        result = results.of(output) if self._is_tracked else None
        return Outcome("done", result=result, next=self._next or None)

    @property
    def cancelled(self) -> bool:
        """True once the claim is lost or cancelled, the timeout has passed or the grace is over.

        A long handler should then return. Once this has been True for the handler, qctl takes the
        job as unfinished, whatever the handler returns or raises.
        """
        if cause := self._cancellation:
            self._seen_cancellation = cause
        return self._seen_cancellation is not None

    def __repr__(self) -> str:
        return f"<qctl.Job {self.id!r} of {self.queue!r}, attempt {self.attempt}>"
