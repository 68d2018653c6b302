"""Detects RQ's queues among scanned keys."""

import re
from itertools import chain
from typing import NamedTuple

from qctl.connection.scan import KeyPage
from qctl.connection.transport import SingleKeyCommand
from qctl.foreign.records import DetectedQueue
from qctl.foreign.rq.job_hash import job_id_of
from qctl.foreign.server import ForeignServer, decode_name

MAX_PROBED_JOBS = 50_000

_TOO_MANY_JOBS = (
    f"qctl read only {MAX_PROBED_JOBS:,} keys that are named like RQ's jobs, so it may have missed "
    "a queued job that is in no list"
)
# Matches the colon after the prefix in one of RQ's keys. A prefix may itself contain ":queue:", so
# the pattern is a lookahead, which finds every possible split.
_find_prefix_ends = re.compile(
    rb":(?=queues$|(?P<part>queue|wip|failed):(?P<name>.+?)(?::intermediate)?$)", re.DOTALL
).finditer


class _Candidate(NamedTuple):
    """A key that is named like a queue's list or registry."""

    prefix: bytes
    name: bytes
    read_first: SingleKeyCommand  # the command that reads its first member


async def detect_queues(server: ForeignServer, page: KeyPage) -> list[DetectedQueue]:
    """A queue is in the set PREFIX:queues, or it lists a job whose `origin` is that queue."""
    keys = page.lists.keys_containing(b":queue:") + page.keys_ending_with(b":queues")
    keys += page.keys_containing(b":wip:", b":failed:")
    detected = await _find_queued_jobs(server, page)
    candidates = []
    for match in chain.from_iterable(map(_find_prefix_ends, keys)):
        key = match.string
        prefix = key[: match.start()]
        if match["part"]:
            read_first: SingleKeyCommand = (
                "LRANGE" if match["part"] == b"queue" else "ZRANGE",
                key,
                0,
                0,
            )
            candidates.append(_Candidate(prefix, match["name"], read_first))
        else:
            detected += await _read_registered_queues(server, prefix, key)
    return detected + await _confirm_candidates(server, candidates)


async def _find_queued_jobs(server: ForeignServer, page: KeyPage) -> list[DetectedQueue]:
    """The queue and the key of each queued job. Only a scan finds such a job if it is unlisted."""
    keys = server.limit_probes(page.keys_containing(b":job:"), MAX_PROBED_JOBS, _TOO_MANY_JOBS)
    rows = await server.probe([("HMGET", key, "status", "origin", "enqueued_at") for key in keys])
    return [
        DetectedQueue(decode_name(key.partition(b":job:")[0]), decode_name(row[1]), key)
        for key, row in zip(keys, rows, strict=True)
        if row and row[0] == b"queued" and all(row)
    ]


async def _read_registered_queues(
    server: ForeignServer, prefix: bytes, key: bytes
) -> list[DetectedQueue]:
    """The queues in `key`, if it is RQ's set of queue keys."""
    parts = (member.partition(prefix + b":queue:") for member in await server.probe_set(key))
    return [
        DetectedQueue(decode_name(prefix), decode_name(name))
        for before, _, name in parts
        if name and not before
    ]


async def _confirm_candidates(
    server: ForeignServer, candidates: list[_Candidate]
) -> list[DetectedQueue]:
    """Keep the candidates whose first member is a job with the right `origin`."""
    replies = await server.probe([candidate.read_first for candidate in candidates])
    nonempty = []
    commands: list[SingleKeyCommand] = []
    for candidate, reply in zip(candidates, replies, strict=True):
        if reply:
            job_key = b"%s:job:%s" % (candidate.prefix, job_id_of(reply[0]))
            nonempty.append(candidate)
            commands.append(("HGET", job_key, "origin"))
    return [
        DetectedQueue(decode_name(candidate.prefix), decode_name(candidate.name))
        for candidate, origin in zip(nonempty, await server.probe(commands), strict=True)
        if origin == candidate.name
    ]
