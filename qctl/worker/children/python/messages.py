"""The lines that the worker and a child of `work --call` exchange. They are not a public interface.

Each line is a pickle in base64. The JSON lines of `--persistent` will not do, because a `Job` has
the exact bytes of its payload, and because several jobs can run at once. A payload is only bytes
inside a pickle, so nothing that comes from Redis is ever unpickled.

The worker first sends a `Start`, and then these tuples:

    (RUN, job number, queue, the fields of the envelope, attempt, whether the job is tracked)
    (STOP, job number, the `Cancellation`)

The child sends tuples of a kind, a job number or 0, and a value:

    READY           whether the handler is an `async def`
    IMPORT_FAILED   a `StartFailure`. The handler or the hook cannot be imported
    SETUP_FAILED    a `StartFailure`. The hook has raised an exception
    PROGRESS        the text
    STOP_RECEIVED   None
    ENDED           the `JobOutcome`, or None for `PLAIN_SUCCESS`
"""

import pickle
from binascii import a2b_base64, b2a_base64
from typing import Any, NamedTuple

from qctl.worker.children.python.target import Target

RUN, STOP, READY, IMPORT_FAILED, SETUP_FAILED, PROGRESS, STOP_RECEIVED, ENDED = range(8)


class Start(NamedTuple):
    target: Target
    slots: int  # for a plain function
    next_queue: str | None
    abandon_after: float
    marker_file: int  # a descriptor, for step_marker.py
    passwords: list[str]  # to redact from a reason before the reason is shortened


class StartFailure(NamedTuple):
    cause: str
    hint: str = ""
    traceback: str = ""


def encode(message: object) -> bytes:
    return b2a_base64(pickle.dumps(message))


def decode(line: bytes) -> Any:
    return pickle.loads(a2b_base64(line))
