"""Reads the envelopes of PHP workers, in JSON or igbinary, and replaces their pids."""

import json
import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from qctl.connection.store import decode_text
from qctl.foreign import json_text
from qctl.foreign.server import digest_of
from qctl.format import envelope, igbinary
from qctl.format.envelope import IGBINARY_HEADER, UnreadableEnvelope

UNIQID = r"[0-9a-f]{14}\.[0-9]{8}"  # the pattern of the pids that PHP's uniqid() makes
is_uniqid = re.compile(UNIQID.encode()).fullmatch

_MAX_NUMBER = 10**11  # limits a damaged timestamp or attempt count


class BodyHeader(NamedTuple):
    pid: str
    timestamp: float  # in seconds
    attempts: int


def parse_header(body: bytes) -> BodyHeader:
    """Raises `Unreadable` if the body is neither a JSON nor an igbinary envelope."""
    if not body.startswith(IGBINARY_HEADER):
        parsed = envelope.parse(body)
        return BodyHeader(parsed.id, parsed.timestamp, parsed.attempts)
    values = igbinary.parse_members(body).values
    pid = values.get(b"pid")
    return BodyHeader(
        pid=decode_text(pid) if isinstance(pid, bytes) else "",
        timestamp=_number_or_zero(values.get(b"timestamp")),
        attempts=_number_or_zero(values.get(b"attempts")),
    )


def _number_or_zero(value: object) -> int:
    return min(value, _MAX_NUMBER) if isinstance(value, int) else 0


def pid_of(body: bytes) -> str | None:
    """Returns None if the body is unreadable."""
    with suppress(UnreadableEnvelope):
        return parse_header(body).pid
    return None


def coalescing_key(body: bytes) -> bytes | None:
    """The envelope's `key` member, if that is a string."""
    value: object = None
    with suppress(ValueError, RecursionError):
        if body.startswith(IGBINARY_HEADER):
            value = igbinary.parse_members(body).values.get(b"key")
        elif b'"key"' in body and (member := envelope.parse_members(body.decode()).get("key")):
            value = member.value.encode() if isinstance(member.value, str) else None
    return value if isinstance(value, bytes) else None


def with_new_pid(body: bytes, pid: str, attempts: int) -> bytes:
    """Set `pid` and, in JSON only, `recovered_from` and `attempts`. All other bytes are kept.

    A requeued job needs a new pid. Under the old pid, a slow worker that finishes the old delivery
    would delete the keys of the new delivery.
    """
    if body.startswith(IGBINARY_HEADER):
        return igbinary.with_pid(body, pid.encode())
    source = body.decode()
    members = envelope.parse_members(source)
    values = {"pid": pid, "recovered_from": members["pid"].value, "attempts": attempts}
    as_json = {name: json.dumps(value) for name, value in values.items()}
    return envelope.with_members(source, members, as_json).encode()


def identities(body: bytes) -> list[str]:
    """Values by which a job can be recognised, even after `with_new_pid`."""
    with suppress(ValueError):
        if body.startswith(IGBINARY_HEADER):
            return [digest_of(igbinary.with_pid(body, b"-"))]
    members = json_text.parse_object(body)
    pids = (json_text.as_text(members.get(name)) for name in ("pid", "recovered_from"))
    return list(filter(None, pids))


def new_pid() -> str:
    """A pid in the format of PHP's uniqid(), which Utopia's tools expect."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    random_digits = f"{int.from_bytes(os.urandom(8)) % 10**9:09d}"
    return f"{seconds:08x}{microseconds:05x}{random_digits[0]}.{random_digits[1:]}"
