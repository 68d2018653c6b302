"""Crash-recoverable Redis queues. Only the names in `__all__` are a stable interface."""

from importlib import import_module

__version__ = "0.1.0"

# The command line has to run before redis-py is imported (see __main__), so exports load lazily.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from qctl import aio as aio
    from qctl import testing as testing
    from qctl.blocking import Client, Queue, connect
    from qctl.errors import (
        ClaimLost,
        Conflict,
        InvalidInput,
        NoResult,
        NotDone,
        NotDurable,
        NotFound,
        OutcomeUnknown,
        PermanentFailure,
        QctlError,
        Refused,
        TimedOut,
        Unavailable,
        Wedged,
    )
    from qctl.format.entry import Message
    from qctl.models import Claim, Published, State, Status
    from qctl.ops.reclaim import Reclaimed
    from qctl.ops.retry import Retried
    from qctl.storage.policy import Policy
    from qctl.storage.summary import Summary
    from qctl.worker.job import Job, Snooze
    from qctl.worker.totals import Totals
    from qctl.worker.worker import Worker
else:
    _HOMES = (
        *("errors", "models", "blocking", "worker.job", "worker.worker", "format.entry"),
        *("storage.policy", "ops.reclaim", "storage.summary", "ops.retry", "worker.totals"),
    )

    def __getattr__(name: str) -> object:
        if name in ("aio", "testing"):
            return import_module(f"qctl.{name}")
        if name in __all__:
            for module in _HOMES:
                if value := getattr(import_module(f"qctl.{module}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'qctl' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "Claim",
    "ClaimLost",
    "Client",
    "Conflict",
    "InvalidInput",
    "Job",
    "Message",
    "NoResult",
    "NotDone",
    "NotDurable",
    "NotFound",
    "OutcomeUnknown",
    "PermanentFailure",
    "Policy",
    "Published",
    "QctlError",
    "Queue",
    "Reclaimed",
    "Refused",
    "Retried",
    "Snooze",
    "State",
    "Status",
    "Summary",
    "TimedOut",
    "Totals",
    "Unavailable",
    "Wedged",
    "Worker",
    "connect",
]
