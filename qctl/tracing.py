"""Carries a W3C `traceparent` from a publish to the job that runs the message.

qctl never imports OpenTelemetry unless the program has imported it, so it stays optional.
"""

import os
import re
import sys
from contextvars import ContextVar

VARIABLE = "TRACEPARENT"

# The version, the trace id, the parent's span id and the flags. An id of only zeros is invalid.
_is_valid = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}").fullmatch
_JOB_TRACEPARENT = ContextVar[str | None]("qctl_job_traceparent", default=None)


def valid_or_none(value: object) -> str | None:
    """The W3C standard says to ignore an invalid traceparent, so this never raises."""
    return value if isinstance(value, str) and _is_valid(value) else None


def current_traceparent() -> str | None:
    """Return the traceparent for a new message.

    The sources, in order, are the current OpenTelemetry span, the running job and the environment.
    """
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return (
        valid_or_none(headers.get("traceparent"))
        or _JOB_TRACEPARENT.get()
        or valid_or_none(os.environ.get(VARIABLE, "").strip())
    )


def continue_trace(traceparent: str) -> None:
    """Make a job's traceparent the parent of the job's spans and publishes.

    Call this in the job's own `contextvars.Context`, because the change is never undone.
    """
    _JOB_TRACEPARENT.set(traceparent)
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        headers = {"traceparent": traceparent}
        context.attach(TraceContextTextMapPropagator().extract(headers, context.get_current()))
