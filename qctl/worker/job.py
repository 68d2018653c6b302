"""A job, and the ways in which a job can end."""

import json
import time
from types import EllipsisType
from typing import Any, Literal, NamedTuple, Self

from qctl import redaction
from qctl.errors import InvalidInput, PermanentFailure
from qctl.format import checks, hand_on
from qctl.format import payload as payloads
from qctl.format import result as results
from qctl.format.envelope import Envelope
from qctl.format.hand_on import HandOnMessages
from qctl.format.result import EncodedResult
from qctl.models import Claim, Duration, Payload

# Why the worker stops a job. "lost" also covers a message that an operator has cancelled. "outage"
# means that the lease is about to expire, because no renewal has been confirmed in time.
Cancellation = Literal["lost", "timeout", "shutdown", "outage"]

# A job's latest progress: the monotonic time at which it was reported, and the text.
JobProgress = tuple[float, str]

REASON_TAIL_BYTES = 2048  # how much of the end of a job's stderr or traceback goes in its reason
KILL_AFTER_SECONDS = 2.0  # between asking a job to stop and forcing it to
STOP_WITHIN_SECONDS = KILL_AFTER_SECONDS + 0.5  # by then, a job that can be killed has ended


class Snooze(Exception):
    """Raised by a handler to have its message come back after `seconds`, with no attempt spent."""

    def __init__(self, seconds: Duration) -> None:
        self.seconds = checks.relative_milliseconds("snooze", seconds) / 1000
        super().__init__(self.seconds)


class _CannotHandOn(InvalidInput, PermanentFailure):
    """`Job.then` got an invalid message.

    The failure is permanent, because a retry would repeat the job's work and then fail again.
    """


class JobOutcome(NamedTuple):
    """How a job ended. The `kind` decides how the job's claim is settled:

    - "done": ack.
    - "retry" and "timeout": reject, and retry if the message has attempts left.
    - "fail": reject for good.
    - "snooze": release, with a delay.
    - "unstarted" (the job could not be started), "interrupted" (the job shared a process that
      ended because of another job), "shutdown", "outage" and "lost": release.
    """

    kind: Literal["done", "retry", "fail", "snooze", "unstarted", "interrupted", Cancellation]
    cause: str = ""  # goes to the log, and begins the reason that Redis stores
    detail: str = ""  # may quote the payload, so it goes only to the stored reason
    delay: float = 0  # in seconds, for "snooze"
    result: EncodedResult | None = None  # for "done", if the message is tracked
    next_messages: HandOnMessages | None = None  # for "done": the messages to hand on with the ack


# A success with no result and nothing to hand on. The hot path tests for it with `is`.
PLAIN_SUCCESS = JobOutcome("done")
NEVER_STARTED = JobOutcome("unstarted", "it was never started")


class Job:
    """One run of a message, as a handler gets it."""

    # The underscore members of Job are hidden from handlers, but every module of qctl.worker may
    # use them. They are the worker's state for the job. That state is not a separate object,
    # because each job would then cost a second allocation, and each access a second lookup.
    __slots__ = (
        "_cancellation",
        "_consumer_index",
        "_envelope",
        "_excluded_seconds",
        "_has_started",
        "_is_tracked",
        "_lease_until_ms",
        "_next_messages",
        "_progress",
        "_receipt",
        "_renewed_at",
        "_seen_cancellation",
        "_started_at",
        "attempt",
        "id",
        "key",
        "payload",
        "queue",
        "traceparent",
    )

    def __init__(self, claim: Claim) -> None:
        """Make a job from a claim, to call a handler without a worker."""
        envelope = Envelope(
            claim.id, 0, 0, claim.encoding, claim.payload, claim.key, claim.traceparent
        )
        self._initialize(claim.queue, envelope, claim.attempt, claim.receipt)

    def _initialize(
        self,
        queue: str,
        envelope: Envelope,
        attempt: int,
        receipt: str,
        consumer_index: int = 0,
        claimed_at: float = 0,
        lease_until_ms: int = 0,
    ) -> Self:
        """Set every attribute. A worker skips `__init__`, because a `Claim` is slow to make."""
        self.queue = queue
        self.id, _, _, _, self.payload, self.key, self.traceparent = envelope
        self.attempt = attempt
        self._envelope = envelope
        self._lease_until_ms = lease_until_ms  # the first deadline, as the server's Unix time
        self._receipt = receipt
        self._consumer_index = consumer_index  # into `Dispatcher.consumers`
        # When the claim, or its last confirmed renewal, was sent. All times are monotonic.
        self._renewed_at = claimed_at
        self._started_at = claimed_at  # `Dispatcher.begin_job` sets the real start
        self._has_started = False
        # Time that does not count toward the timeout, because other code blocked the event loop.
        self._excluded_seconds = 0.0
        self._is_tracked = False
        self._next_messages: HandOnMessages | None = None
        self._progress: JobProgress | None = None
        self._cancellation: Cancellation | None = None  # set when the job has to stop
        # Set once the cancellation has reached the job: the handler read `cancelled`, its task was
        # cancelled, or its processes were signalled. From then on the job is never acked.
        self._seen_cancellation: Cancellation | None = None
        return self

    def json(self) -> Any:
        """Return the payload, parsed as JSON."""
        return json.loads(self.payload)

    def progress(self, text: str) -> None:
        """Report how far the job has come, for `qctl inspect`. This call never blocks."""
        self._progress = (
            time.monotonic(),
            str(text)[: checks.MAX_PROGRESS_BYTES + redaction.MARGIN_BYTES],
        )

    def then(
        self,
        queue: str,
        payload: Payload,
        *,
        id: str | None = None,
        key: str | EllipsisType | None = ...,
        raw: bool = False,
    ) -> None:
        """Hand a message on to the queue named `queue`, if and when this job is acked.

        By default the message gets this job's id and ordering key. The second message to the same
        queue gets the id with "#2" added, and so on. If the job's id already ends in such a number,
        the first message gets "#1" added. Pass `key=None` for a message without an ordering key.
        An empty payload is skipped, unless `raw` is true.

        A message for this job's own queue needs an `id`. If this job belongs to a batch, that
        message joins the batch.
        """
        try:
            checks.flags(raw=raw)
            if raw or not hand_on.is_blank_output(payload):
                next_messages = self._ensure_next_messages()
                next_messages.add(queue, payloads.encode(payload, raw=raw), id, key)
        except InvalidInput as error:
            raise _CannotHandOn(f"cannot hand on: {error.cause}") from None

    def _ensure_next_messages(self) -> HandOnMessages:
        """Return `_next_messages`, which is created on first use."""
        if self._next_messages is None:
            self._next_messages = HandOnMessages(self.queue, self.id)
        return self._next_messages

    def _success_outcome(self, output: Any, next_queue: str | None) -> JobOutcome:
        """Return the outcome of a job that has succeeded.

        `output` is the command's stdout or the handler's return value. It is the result of a
        tracked job. It is also handed on to `next_queue`, the worker's `then` option, and the
        outcome is a failure if `output` is not a valid payload.
        """
        if next_queue is not None and not hand_on.is_blank_output(output):
            try:
                self._ensure_next_messages().add(next_queue, hand_on.encode_output(output))
            except InvalidInput as error:
                return JobOutcome("fail", f"cannot hand on: {error.cause}")
        if not (self._is_tracked or self._next_messages):
            return PLAIN_SUCCESS
        result = results.encode_result(output) if self._is_tracked else None
        return JobOutcome("done", result=result, next_messages=self._next_messages or None)

    @property
    def cancelled(self) -> bool:
        """True once the claim is lost or cancelled, the timeout has passed or the grace is over.

        A long handler should then return. Once the handler has read True here, qctl treats the job
        as unfinished, whatever the handler returns or raises.
        """
        if cause := self._cancellation:
            self._seen_cancellation = cause
        return self._seen_cancellation is not None

    def __repr__(self) -> str:
        return f"<qctl.Job {self.id!r} of {self.queue!r}, attempt {self.attempt}>"
