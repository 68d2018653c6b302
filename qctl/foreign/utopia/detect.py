"""Knows the queues of PHP workers by their keys."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from qctl.connection.scan import scan
from qctl.connection.store import Store
from qctl.connection.transport import Keyed
from qctl.errors import Refused, Unavailable
from qctl.foreign.server import Server, name_of
from qctl.foreign.system import Sample, Sign
from qctl.foreign.utopia import bodies, state
from qctl.format.keys import literal

HOLDING = (*state.LISTS, "reservations", "jobs")  # the parts that can hold a message

_PART = re.compile(rf"\.({'|'.join(('queue', 'stats', *HOLDING))})(?=\.)".encode())
_has_uniqid = re.compile(rf"(.+)\.{bodies.UNIQID}", re.DOTALL).fullmatch
_pid_in = re.compile(rb'\{\s*"pid":\s*"([^"]+)"').match


class _Reading(NamedTuple):
    """One way to take a key apart. A namespace and a name may have dots of their own."""

    key: bytes
    namespace: str
    part: str
    rest: str


def _readings(keys: Sequence[bytes]) -> Iterator[_Reading]:
    for key in filter(_PART.search, keys):
        for match in _PART.finditer(key):
            namespace, rest = key[: match.start()], key[match.end() + 1 :]
            if namespace and rest:
                yield _Reading(key, name_of(namespace), match[1].decode(), name_of(rest))


async def recognize(server: Server, keys: Sequence[bytes], trusted: Collection[str]) -> list[Sign]:
    """Outside the `trusted` namespaces, a key's name and type are not enough."""
    signs, doubtful = [], []
    for reading in _readings(keys):
        key, namespace, part, rest = reading
        if part == "jobs" and (match := _has_uniqid(rest)):
            signs.append(Sign(namespace, match[1], key))
        elif part == "stats":
            if namespace in trusted and rest.endswith(".total"):
                signs.append(Sign(namespace, rest.removesuffix(".total")))
        elif not key.startswith(b"qctl:"):
            doubtful.append(reading)
    replies = await server.probe([_question(each, trusted) for each in doubtful])
    for reading, reply in zip(doubtful, replies, strict=True):
        if reply and (sign := _judged(reading, reply, reading.namespace in trusted)):
            signs.append(sign)
    return signs


def _question(reading: _Reading, trusted: Collection[str]) -> Keyed:
    if reading.part == "jobs":
        return "GETRANGE", reading.key, 0, 1023
    if reading.part == "reservations":
        return "ZRANGE", reading.key, 0, 0
    return ("LLEN", reading.key) if reading.namespace in trusted else ("LINDEX", reading.key, 0)


def _judged(reading: _Reading, reply: Any, is_trusted: bool) -> Sign | None:
    key, namespace, part, rest = reading
    if part == "jobs":
        ending = f".{name_of(match[1])}" if (match := _pid_in(reply)) else ""
        is_own = ending and rest.endswith(ending) and rest != ending
        return Sign(namespace, rest.removesuffix(ending), key) if is_own else None
    if part == "reservations":
        is_sign = reply[0].startswith(key + b".")
    else:
        is_sign = is_trusted or (bodies.pid_of if part == "queue" else bodies.is_uniqid)(reply)
    return Sign(namespace, rest) if is_sign else None


async def job_keys(store: Store) -> Sample:
    """Scans for one queue's, where PHP workers may have left any."""
    found, server = Sample(), Server(store.transport)
    pattern = literal(name_of(state.key(store, "jobs", b""))) + "*"
    with suppress(Refused, Unavailable):  # they are under other rights, or on other shards
        if not await state.is_shared(Store(store.transport.impatient(), store.name)):
            return found
        async for page in scan(store.transport, pattern):
            for sign in await recognize(server, page, [store.namespace]):
                if (sign.prefix, sign.name) == (store.namespace, store.name):
                    found.add(sign.key)
    return found
