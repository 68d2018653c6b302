"""Reads and renames the envelopes of PHP workers, in JSON or igbinary."""

import json
import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from qctl.connection.store import text
from qctl.format import envelope, igbinary
from qctl.format.envelope import IGBINARY, Unreadable

UNIQID = r"[0-9a-f]{14}\.[0-9]{8}"  # the pids that PHP makes
is_uniqid = re.compile(UNIQID.encode()).fullmatch


class Head(NamedTuple):
    pid: str
    timestamp: float
    attempts: int


def head(body: bytes) -> Head:
    """Raises Unreadable."""
    if not body.startswith(IGBINARY):
        return Head(*envelope.parse(body)[:3])
    values = igbinary.members(body).values
    pid, *numbers = (values.get(name) for name in (b"pid", b"timestamp", b"attempts"))
    timestamp, attempts = (min(n, 10**11) if isinstance(n, int) else 0 for n in numbers)
    return Head(text(pid) if isinstance(pid, bytes) else "", timestamp, attempts)


def pid_of(body: bytes) -> str | None:
    with suppress(Unreadable):
        return head(body).pid
    return None


def coalescing_key(body: bytes) -> bytes | None:
    value: object = None
    with suppress(ValueError, RecursionError):
        if body.startswith(IGBINARY):
            value = igbinary.members(body).values.get(b"key")
        elif b'"key"' in body and (member := envelope.members(body.decode()).get("key")):
            value = member.value.encode() if isinstance(member.value, str) else None
    return value if isinstance(value, bytes) else None


def renamed(body: bytes, pid: str, attempts: int) -> bytes:
    """The envelope under a new pid, with every other byte kept. igbinary gets the pid alone.

    Under the old pid, a slow worker's commit would delete the records of the new delivery.
    """
    if body.startswith(IGBINARY):
        return igbinary.with_pid(body, pid.encode())
    source = body.decode()
    found = envelope.members(source)
    values = {"pid": pid, "recovered_from": found["pid"].value, "attempts": attempts}
    as_json = {name: json.dumps(value) for name, value in values.items()}
    return envelope.with_members(source, found, as_json).encode()


def fresh_pid() -> str:
    """Shaped like PHP's uniqid, which is what its tools expect."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    high, low = divmod(int.from_bytes(os.urandom(8)) % 10**9, 10**8)
    return f"{seconds:08x}{microseconds:05x}{high}.{low:08d}"
