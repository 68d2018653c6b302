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
    probe: Callable[[bytes, bytes], SingleKeyCommand]  # takes the key, and the text before its name
    confirms: Callable[[Any], object] = bool  # takes the reply to the probe


def _in_any_namespace(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?P<namespace>|.*?:)" + name, re.DOTALL)


def _is_work_record(reply: list[bytes]) -> bool:
    _, value = reply
    return {"payload", "run_at"} <= json_text.parse_object(value).keys()


_KINDS = (
    _KeyKind(
        _in_any_namespace(WORKING_LIST.pattern),
        lambda key, _: ("LINDEX", key, 0),
        job_format.is_job,
    ),
    _KeyKind(
        _in_any_namespace(PRO_LIST.pattern), lambda key, _: ("LINDEX", key, 0), job_format.is_job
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
    keys = page.keys_containing(
        b"working:queue:", b"queue:sq|", b"stat:processed:", FETCHER_HEARTBEAT
    )
    keys += page.keys_ending_with(
        b":work", b":workers", b"schedule", b"retry", b"dead", b"processes"
    )
    candidates = [
        (kind, key, match["namespace"])
        for key in keys
        for kind in _KINDS
        if (match := kind.pattern.fullmatch(key))
    ]
    replies = await server.probe(
        [kind.probe(key, namespace) for kind, key, namespace in candidates]
    )
    confirmed = [
        (namespace, key)
        for (kind, key, namespace), reply in zip(candidates, replies, strict=True)
        if reply and kind.confirms(reply)
    ]
    return [
        DetectedQueue(decode_name(namespace.removesuffix(b":")), "", key)
        for namespace, key in confirmed + await _find_queue_lists(server, page)
    ]


async def _find_queue_lists(server: ForeignServer, page: KeyPage) -> list[tuple[bytes, bytes]]:
    """The namespace and the key of each queue's list.

    A namespace and a queue's name may both contain "queue:", so a job has to give the name.
    """
    keys = page.lists.keys_starting_with(b"queue:") + page.lists.keys_containing(b":queue:")
    found = []
    for key, job in zip(
        keys, await server.probe([("LINDEX", key, 0) for key in keys]), strict=True
    ):
        if job_format.is_job(job):
            namespace = key.removesuffix(b"queue:" + job_format.queue_name_of(job).encode())
            if not namespace or (namespace != key and namespace.endswith(b":")):
                found.append((namespace, key))
    return found
