"""The exceptions that qctl raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class QctlError(Exception):
    """The base class of qctl's errors.

    `cause` says what happened, and `hint` says what to do about it. When a call with several steps
    fails midway, `partial` is the result of the steps that were completed.
    """

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.hint = hint
        self.partial: Any = None

    def __str__(self) -> str:
        return f"{self.cause}. {self.hint}" if self.hint else self.cause


class InvalidInput(QctlError, ValueError):
    """An argument or a payload cannot be used."""


class Refused(QctlError):
    """Redis refused the operation.

    For example, the server is out of memory, the user lacks a permission, a Redis key has the
    wrong type, or the queue has a newer format than this qctl supports.
    """


class NotFound(QctlError):
    """There is no such queue or message."""


class NoSuchBatch(NotFound):
    """The queue has no batch with this name. Commands for many queues pass over such a queue."""


class Conflict(QctlError):
    """The operation conflicts with an existing message.

    Either the id was already published with other content, priority or ordering key, or the
    message cannot be changed in its current state.
    """


class ClaimLost(QctlError):
    """The claim of a receipt is no longer valid. `partial` has the status of every receipt."""


class Unavailable(QctlError):
    """Redis was unreachable or not ready. The operation did not run."""


class OutcomeUnknown(QctlError):
    """The operation was sent and no reply came. It ran once or not at all."""


class NotDurable(OutcomeUnknown):
    """The operation ran, but the replicas or the disk did not confirm it in time."""


class Wedged(QctlError):
    """A worker shut down because it cannot run jobs.

    Its jobs would not stop, its event loop cannot continue, or its children cannot start.
    """


class NotDone(QctlError):
    """An awaited message failed, or was quarantined, cancelled or purged.

    `partial` is the message's status, as `Queue.status` returns it.
    """


class NoResult(QctlError):
    """An awaited message is done, but its result is missing or truncated.

    `partial` is the message's status, and `partial.result_error` gives the reason.
    """


class TimedOut(QctlError, TimeoutError):
    """A wait reached its timeout. The message may still finish later."""


class PermanentFailure(Exception):
    """Raised by a worker's handler to fail its message without further attempts."""


def claim_lost_error(count: int) -> ClaimLost:
    """Return the error for `count` receipts whose claims are no longer valid."""
    subject = "claim was" if count == 1 else "claims were"
    return ClaimLost(
        f"{count} {subject} lost: reclaimed, cancelled, settled in another way, "
        "or from another queue",
        "A lost receipt changes nothing. Its message may run again elsewhere.",
    )


@contextmanager
def attach_partial(partial: object) -> Iterator[None]:
    """Set `partial` on any exception that leaves the block, including KeyboardInterrupt.

    Pass a mutable result that the block fills in, and the exception shows how far the block got.
    """
    try:
        yield
    except BaseException as error:
        vars(error)["partial"] = partial
        raise
