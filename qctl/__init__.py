"""Crash-recoverable Redis queues. Only the names in `__all__` are a stable interface."""

from importlib import import_module

__version__ = "0.1.0"

# Each export is imported on first use, because `__main__` has to run before redis-py is imported.
# Type checkers treat this constant like `typing.TYPE_CHECKING`, and it saves importing `typing`.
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
    from qctl.ops.schedule import Schedule
    from qctl.storage.batches import Batch
    from qctl.storage.policy import Policy
    from qctl.storage.summary import Summary
    from qctl.worker.job import Job, Snooze
    from qctl.worker.totals import Totals
    from qctl.worker.worker import Worker
else:
    _MODULE_OF_EXPORT = {
        "Batch": "qctl.storage.batches",
        "Claim": "qctl.models",
        "ClaimLost": "qctl.errors",
        "Client": "qctl.blocking",
        "Conflict": "qctl.errors",
        "InvalidInput": "qctl.errors",
        "Job": "qctl.worker.job",
        "Message": "qctl.format.entry",
        "NoResult": "qctl.errors",
        "NotDone": "qctl.errors",
        "NotDurable": "qctl.errors",
        "NotFound": "qctl.errors",
        "OutcomeUnknown": "qctl.errors",
        "PermanentFailure": "qctl.errors",
        "Policy": "qctl.storage.policy",
        "Published": "qctl.models",
        "QctlError": "qctl.errors",
        "Queue": "qctl.blocking",
        "Reclaimed": "qctl.ops.reclaim",
        "Refused": "qctl.errors",
        "Retried": "qctl.ops.retry",
        "Schedule": "qctl.ops.schedule",
        "Snooze": "qctl.worker.job",
        "State": "qctl.models",
        "Status": "qctl.models",
        "Summary": "qctl.storage.summary",
        "TimedOut": "qctl.errors",
        "Totals": "qctl.worker.totals",
        "Unavailable": "qctl.errors",
        "Wedged": "qctl.errors",
        "Worker": "qctl.worker.worker",
        "connect": "qctl.blocking",
    }

    def __getattr__(name: str) -> object:
        if name in ("aio", "testing"):
            return import_module(f"qctl.{name}")
        if name not in _MODULE_OF_EXPORT:
            raise AttributeError(f"module 'qctl' has no attribute {name!r}")
        value = getattr(import_module(_MODULE_OF_EXPORT[name]), name)
        globals()[name] = value  # later lookups skip this function
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "Batch",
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
    "Schedule",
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
