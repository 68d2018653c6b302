"""Detects Sidekiq's namespaces among scanned keys.

Sidekiq's keys have common names such as `dead`, so each key is confirmed by its content.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from qctl.connection.scan import KeyPage
from qctl.connection.transport import SingleKeyCommand
from qctl.foreign import json_text
from qctl.foreign.records import DetectedQueue
from qctl.foreign.server import ForeignServer, decode_name
from qctl.foreign.sidekiq import job_format

_IDENTITY = rb"(?P<identity>[^:]+:[0-9]+(?::[0-9a-f]+)?)"  # of a process: HOST:PID:NONCE

# The names of keys, after the namespace.
WORK_HASH = re.compile(_IDENTITY + rb":work(?:ers)?")
WORKING_LIST = re.compile(rb"working:queue:(?P<queue>.+?):" + _IDENTITY, re.DOTALL)
PRO_LIST = re.compile(rb"queue:sq\|(?P<identity>[^|]+)\|(?P<queue>.+)", re.DOTALL)
QUEUE_LIST = re.compile(rb"queue:(?P<queue>.+)", re.DOTALL)
FETCHER_HEARTBEAT = b"reliable-fetcher-heartbeat-"


class _KeyKind(NamedTuple):
    pattern: re.Pattern[bytes]
    probe: Callable[
        [bytes, bytes], SingleKeyCommand
    ]  # takes the key, and its namespace with the colon
    confirms: Callable[[Any], object] = bool  # takes the reply to the probe


def _in_any_namespace(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?P<namespace>|.*?:)" + name, re.DOTALL)


def _is_work_record(reply: list[bytes]) -> bool:
    _, value = reply
    return {"payload", "run_at"} <= json_text.parse_object(value).keys()


# The first kind that matches a key applies.
_KINDS = (
    _KeyKind(
        _in_any_namespace(WORKING_LIST.pattern),
        lambda key, _: ("LINDEX", key, 0),
        job_format.is_job,
    ),
    _KeyKind(
        _in_any_namespace(QUEUE_LIST.pattern), lambda key, _: ("LINDEX", key, 0), job_format.is_job
    ),
    _KeyKind(
        _in_any_namespace(WORK_HASH.pattern),
        lambda key, _: ("HRANDFIELD", key, 1, "WITHVALUES"),
        _is_work_record,
    ),
    _KeyKind(
        _in_any_namespace(rb"(?:schedule|retry|dead)"),
        lambda key, _: ("ZRANGE", key, 0, 0),
        lambda reply: job_format.is_job(reply[0]),
    ),
    _KeyKind(
        _in_any_namespace(rb"processes"),
        lambda key, _: ("SRANDMEMBER", key),
        re.compile(rb".+:[0-9]+:[0-9a-f]{12}").fullmatch,
    ),
    # Once Sidekiq has run a job, it has a counter for each day. Resque has no such counters.
    _KeyKind(
        _in_any_namespace(rb"stat:processed:[0-9]{4}-[0-9]{2}-[0-9]{2}"),
        lambda _, namespace: ("SCARD", namespace + b"queues"),
    ),
    _KeyKind(_in_any_namespace(FETCHER_HEARTBEAT + rb".+"), lambda key, _: ("STRLEN", key)),
)


async def detect_namespaces(server: ForeignServer, page: KeyPage) -> list[DetectedQueue]:
    """Each result has no queue name, and has the key that showed the namespace."""
    keys = page.keys_starting_with(b"queue:")
    keys += page.keys_containing(b":queue:", b"stat:processed:", FETCHER_HEARTBEAT)
    keys += page.keys_ending_with(
        b":work", b":workers", b"schedule", b"retry", b"dead", b"processes"
    )
    candidates = []
    for key in keys:
        for kind in _KINDS:
            if match := kind.pattern.fullmatch(key):
                candidates.append((kind, key, match["namespace"]))
                break
    replies = await server.probe(
        [kind.probe(key, namespace) for kind, key, namespace in candidates]
    )
    return [
        DetectedQueue(decode_name(namespace.removesuffix(b":")), "", key)
        for (kind, key, namespace), reply in zip(candidates, replies, strict=True)
        if reply and kind.confirms(reply)
    ]
