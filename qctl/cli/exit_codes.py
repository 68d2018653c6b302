"""The exit codes. docs/reference/commands.md describes when each is used."""

OK = 0
REFUSED = 1
INVALID_INPUT = 2
NOT_FOUND = 3  # also when there is nothing to claim
CONFLICT = 4
CLAIM_LOST = 5
UNAVAILABLE = 6
OUTCOME_UNKNOWN = 7
NEEDS_ATTENTION = 8
NOT_DONE = 9
TIMED_OUT = 10
NO_RESULT = 11
BUG = 70

SIGNAL_BASE = 128  # a process that a signal has stopped exits with this plus the signal's number
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143

# `qctl check` follows the convention of monitoring plugins instead.
MONITORING_PLUGIN = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}

# When a command has several outcomes, such as one for each queue, the first of these decides.
MOST_SERIOUS_FIRST = (
    OUTCOME_UNKNOWN,
    UNAVAILABLE,
    REFUSED,
    INVALID_INPUT,
    CONFLICT,
    CLAIM_LOST,
    NOT_FOUND,
    NEEDS_ATTENTION,
)
