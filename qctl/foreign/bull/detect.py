"""Detects the queues of BullMQ and of classic Bull among scanned keys."""

import re

from qctl.connection.scan import KeyPage
from qctl.connection.transport import SingleKeyCommand
from qctl.foreign.records import DetectedQueue
from qctl.foreign.server import ForeignServer, decode_name

_LISTS = (b"wait", b"paused", b"active")
_SORTED_SETS = (b"failed", b"delayed", b"completed")
_STRINGS = (b"id", b"stalled-check", b"meta-paused")
_ENDINGS = tuple(b":" + part for part in (b"meta", *_LISTS, *_SORTED_SETS, *_STRINGS))
_find_word_bull = re.compile(rb"(?<![a-z])bull(?![a-z])").search


async def detect_queues(server: ForeignServer, page: KeyPage, bullmq: bool) -> list[DetectedQueue]:
    """Find the queues of BullMQ, or else those of classic Bull.

    Only BullMQ stores settings in the hash `meta`, and only BullMQ has a stream of events.
    """
    keys = [key for key in page.keys_ending_with(*_ENDINGS) if _may_be_queue_key(key)]
    bases = sorted(await _confirm_keys(server, keys))
    settings = await server.probe([_probe_command(base + b":meta") for base in bases])
    event_types = await server.probe([("TYPE", base + b":events") for base in bases])
    detected = []
    for base, meta, event_type in zip(bases, settings, event_types, strict=True):
        if bullmq == (_is_bullmq_meta(meta) or event_type == b"stream"):
            prefix, _, name = decode_name(base).rpartition(":")
            detected.append(DetectedQueue(prefix, name))
    return detected


def _may_be_queue_key(key: bytes) -> bool:
    """A drained queue of Bull has only its counter `id`, a name that many other keys have too."""
    base, _, part = key.rpartition(b":")
    prefix, colon, name = base.rpartition(b":")
    return bool(colon and name) and (part != b"id" or bool(_find_word_bull(prefix)))


async def _confirm_keys(server: ForeignServer, keys: list[bytes]) -> set[bytes]:
    """Return PREFIX:QUEUE for each key whose content shows that it belongs to a queue."""
    confirmed = set()
    listed_jobs = []
    for key, reply in zip(keys, await server.probe(list(map(_probe_command, keys))), strict=True):
        if not reply:
            continue
        base, _, part = key.rpartition(b":")
        if part in _LISTS + _SORTED_SETS:
            listed_jobs.append((base, reply[0]))
        elif _is_bullmq_meta(reply) if part == b"meta" else reply.isdigit():
            confirmed.add(base)
    rows = await server.probe(
        [("HMGET", base + b":" + job_id, "opts", "timestamp") for base, job_id in listed_jobs]
    )
    confirmed.update(
        base for (base, _), row in zip(listed_jobs, rows, strict=True) if row and all(row)
    )
    return confirmed


def _probe_command(key: bytes) -> SingleKeyCommand:
    _, _, part = key.rpartition(b":")
    if part == b"meta":
        return "HMGET", key, "opts.maxLenEvents", "version"
    if part in _STRINGS:
        return "GETRANGE", key, 0, 20
    return "LRANGE" if part in _LISTS else "ZRANGE", key, 0, 0


def _is_bullmq_meta(reply: list[bytes | None] | None) -> bool:
    max_events, version = reply or (None, None)
    return bool(max_events or (version or b"").startswith(b"bullmq"))
