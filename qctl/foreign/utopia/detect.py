"""Detects the queues of PHP workers among scanned keys."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from qctl.connection.scan import scan
from qctl.connection.store import Store
from qctl.connection.transport import SingleKeyCommand
from qctl.errors import Refused, Unavailable
from qctl.foreign.records import DetectedQueue, KeySample
from qctl.foreign.server import ForeignServer, decode_name
from qctl.foreign.utopia import bodies, state
from qctl.format.keys import escape_glob

MESSAGE_PARTS = (*state.LISTS, "reservations", "jobs")  # the parts whose keys can contain a message

_PARTS = ("queue", "stats", *MESSAGE_PARTS)
KEY_FRAGMENTS = tuple(f".{part}.".encode() for part in _PARTS)  # each of Utopia's keys has one
_PART_IN_KEY = re.compile(rf"\.({'|'.join(_PARTS)})(?=\.)".encode())
_match_queue_and_uniqid = re.compile(rf"(?P<queue>.+)\.{bodies.UNIQID}", re.DOTALL).fullmatch
_match_leading_pid = re.compile(rb'\{\s*"pid":\s*"(?P<pid>[^"]+)"').match
_BODY_PROBE_BYTES = 1024


class _SplitKey(NamedTuple):
    """One way to read a key as NAMESPACE.PART.REST."""

    key: bytes
    namespace: str
    part: str
    rest: str  # the queue's name, and any suffix


def _split_keys(keys: Sequence[bytes]) -> Iterator[_SplitKey]:
    """A key can be split in several ways, because namespaces and names may contain dots."""
    for key in filter(_PART_IN_KEY.search, keys):
        for match in _PART_IN_KEY.finditer(key):
            namespace = key[: match.start()]
            rest = key[match.end() + 1 :]
            if namespace and rest:
                yield _SplitKey(key, decode_name(namespace), match[1].decode(), decode_name(rest))


async def detect_queues(
    server: ForeignServer, keys: Sequence[bytes], trusted_namespaces: Collection[str]
) -> list[DetectedQueue]:
    """Find the queues that `keys` belong to. A jobs key is passed on as `DetectedQueue.key`.

    In `trusted_namespaces`, any list with a matching name counts. Elsewhere, the list must also
    contain an envelope or a pid.
    """
    detected = []
    unconfirmed = []
    for split in _split_keys(keys):
        key, namespace, part, rest = split
        if part == "jobs" and (match := _match_queue_and_uniqid(rest)):
            detected.append(DetectedQueue(namespace, match["queue"], key))
        elif part == "stats":
            if namespace in trusted_namespaces and rest.endswith(".total"):
                detected.append(DetectedQueue(namespace, rest.removesuffix(".total")))
        elif not key.startswith(b"qctl:"):
            unconfirmed.append(split)
    replies = await server.probe(
        [_probe_command(split, split.namespace in trusted_namespaces) for split in unconfirmed]
    )
    for split, reply in zip(unconfirmed, replies, strict=True):
        if reply and (queue := _confirm(split, reply, split.namespace in trusted_namespaces)):
            detected.append(queue)
    return detected


def _probe_command(split: _SplitKey, is_trusted: bool) -> SingleKeyCommand:
    if split.part == "jobs":
        return "GETRANGE", split.key, 0, _BODY_PROBE_BYTES - 1
    if split.part == "reservations":
        return "ZRANGE", split.key, 0, 0
    return ("LLEN", split.key) if is_trusted else ("LINDEX", split.key, 0)


def _confirm(split: _SplitKey, reply: Any, is_trusted: bool) -> DetectedQueue | None:
    """Decide from the reply to `_probe_command` whether the key belongs to a queue."""
    key, namespace, part, rest = split
    if part == "jobs":  # the key must end in the pid that its body has
        match = _match_leading_pid(reply)
        if not match:
            return None
        name = rest.removesuffix(f".{decode_name(match['pid'])}")
        return DetectedQueue(namespace, name, key) if name and name != rest else None
    if part == "reservations":
        is_confirmed = reply[0].startswith(key + b".")
    elif part == "queue":
        is_confirmed = is_trusted or bodies.pid_of(reply)
    else:
        is_confirmed = is_trusted or bodies.is_uniqid(reply)
    return DetectedQueue(namespace, rest) if is_confirmed else None


async def scan_job_keys(store: Store) -> KeySample:
    """Scan for one queue's jobs keys. The scan is skipped if PHP workers do not use the queue."""
    sample = KeySample()
    server = ForeignServer(store.transport)
    pattern = escape_glob(decode_name(state.php_key(store, "jobs", b""))) + "*"
    with suppress(Refused, Unavailable):  # an ACL may not cover the keys, or their shard is down
        if not await state.is_shared(Store(store.transport.fail_fast(), store.name)):
            return sample
        async for page in scan(store.transport, pattern):
            for queue in await detect_queues(server, page, [store.namespace]):
                if (queue.prefix, queue.name) == (store.namespace, store.name):
                    sample.add(queue.key)
    return sample
