"""Everything that qctl raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class QctlError(Exception):
    """The root of qctl's errors.

    `cause` says what happened and `hint` what to do. When a call of many steps fails midway,
    `partial` holds the result of the steps that were completed.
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
    """Redis said no: memory, permissions, a key of the wrong type, a newer format."""


class NotFound(QctlError):
    """There is no such queue or message."""


class Conflict(QctlError):
    """The id was published with other content or priority, or its message cannot be changed now."""


class ClaimLost(QctlError):
    """A receipt no longer holds its claim. `partial` has the status of every receipt."""


class Unavailable(QctlError):
    """Redis was unreachable or not ready. The operation did not run."""


class OutcomeUnknown(QctlError):
    """The operation was sent and no reply came. It ran once or not at all."""


class NotDurable(OutcomeUnknown):
    """The operation ran, but the replicas or the disk did not confirm it in time."""


class Wedged(QctlError):
    """A worker has given up, because its jobs would not stop or its event loop cannot go on."""


class NotDone(QctlError):
    """An awaited message failed, or was quarantined, cancelled or purged. `partial` says more."""


class NoResult(QctlError):
    """An awaited message is done, but its result was not kept whole. `partial` says more."""


class TimedOut(QctlError, TimeoutError):
    """The time of a wait ran out. The message may still be done."""


class PermanentFailure(Exception):
    """Raised by a worker's handler to fail its message without further attempts."""


def claim_lost(count: int) -> ClaimLost:
    return ClaimLost(
        f"{count} {'claim was' if count == 1 else 'claims were'} lost: reclaimed, cancelled, "
        "settled in another way, or not of this queue",
        "A lost receipt changes nothing. Its message may run again elsewhere.",
    )


@contextmanager
def keeping(partial: object) -> Iterator[None]:
    """Attach a result that is still growing to whatever interrupts it, Ctrl-C included."""
    try:
        yield
    except BaseException as error:
        vars(error)["partial"] = partial
        raise
