"""Finds queues with one scan, by qctl's own Redis keys and by the keys of PHP workers."""

import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from qctl.connection.scan import ShardsDown, scan
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.foreign.records import DetectedQueue, KeySample
from qctl.foreign.server import ForeignServer, decode_name
from qctl.foreign.utopia import detect
from qctl.foreign.utopia.state import NAMESPACES
from qctl.format import checks, keys
from qctl.models import Duration

T = TypeVar("T")

_WORKER_REPORTS_PREFIX = b"qctl:workers:"
# A SCAN pattern has no alternatives. So this matches the first two letters of the word that follows
# the namespace in a key: "queue", or one that PHP workers use, such as "processing" or "jobs".
_KEY_KIND_GLOB = "[qpfdrj][uroae]*"


class DiscoveredQueues(NamedTuple):
    """The queues of a namespace."""

    names: list[str]
    # If this is set, `names` has only the queues of the shards that answered.
    shard_error: ShardsDown | None = None
    # The `jobs` keys of PHP workers, by queue. None if the names did not come from a scan.
    utopia_job_keys: Mapping[str, KeySample] | None = None
    # The queues that have worker reports. `filter_by_glob` does not narrow this collection.
    names_with_workers: Collection[str] | None = None


async def queues(
    transport: Transport, *, match: str | None, max_time: Duration | None
) -> list[str]:
    max_seconds = math.inf if max_time is None else checks.seconds("max_time", max_time)
    found = filter_by_glob(await find_queues(transport, time.monotonic() + max_seconds), match)
    return result_or_raise(found.names, found.shard_error)


def result_or_raise(result: T, shards_down: QctlError | None) -> T:
    """Return `result`. If a shard was down, raise its error, with `result` as the `partial`."""
    if shards_down:
        shards_down.partial = result
        raise shards_down
    return result


def filter_by_glob(found: DiscoveredQueues, glob: str | None) -> DiscoveredQueues:
    """Keep only the names that match the glob. None keeps every name."""
    if glob is None:
        return found
    checks.identifier("pattern", glob, checks.MAX_NAME_BYTES)
    return found._replace(names=[name for name in found.names if fnmatchcase(name, glob)])


async def find_queues(
    transport: Transport, until: float = math.inf, with_workers: bool = False
) -> DiscoveredQueues:
    """Scan for the queues of the client's namespace, including those with no pending message.

    The scan stops when `time.monotonic()` passes `until`. With `with_workers`, a queue also counts
    if its only Redis key is the one with its workers' reports.
    """
    namespace = transport.settings.namespace
    pattern = f"*{keys.escape_glob(namespace)}.{_KEY_KIND_GLOB}"
    job_keys_by_queue = defaultdict[str, KeySample](KeySample)  # has an entry for every queue
    names_with_reports = set()
    scan_error = None
    try:
        async for hit in _scan_for_queues(transport, pattern, [namespace], until, with_workers):
            if hit.prefix != namespace:
                continue
            if hit.key == _WORKER_REPORTS_PREFIX:
                names_with_reports.add(hit.name)
            else:
                job_keys_by_queue[hit.name].add(hit.key)
    except ShardsDown as error:
        scan_error = error
    all_names = sorted({*job_keys_by_queue, *names_with_reports})
    return DiscoveredQueues(all_names, scan_error, job_keys_by_queue, names_with_reports)


def scan_all_namespaces(transport: Transport, until: float) -> AsyncIterator[DetectedQueue]:
    """Yield the namespace (as `prefix`) and the name of everything that looks like a queue."""
    return _scan_for_queues(transport, "*queue*.*", NAMESPACES, until)


async def _scan_for_queues(
    transport: Transport,
    pattern: str,
    namespaces: Sequence[str],
    until: float,
    with_workers: bool = False,
) -> AsyncIterator[DetectedQueue]:
    """Yield the queue of each Redis key that matches `pattern`. A queue may come many times.

    qctl's own keys are recognized in any namespace, and the keys of PHP workers only in
    `namespaces`. For a key with worker reports, the yielded `key` is `_WORKER_REPORTS_PREFIX`.
    """
    server = ForeignServer(transport)
    php_prefixes = tuple(
        f"{namespace}.{kind}." for namespace in namespaces for kind in detect.MESSAGE_PARTS
    )
    async for page in scan(transport, pattern, until):
        php_keys = []
        for key in page:
            pending_key = keys.pending_key_of(decode_name(key), with_workers)
            if pending_key.startswith(php_prefixes):
                php_keys.append(key)
            elif namespace_and_name := _split_pending_key(pending_key, namespaces):
                namespace, name = namespace_and_name
                marker = _WORKER_REPORTS_PREFIX if key.startswith(_WORKER_REPORTS_PREFIX) else b""
                yield DetectedQueue(namespace, name, marker)
        for hit in await detect.detect_queues(server, php_keys, namespaces):
            if hit.prefix in namespaces:
                yield hit


def _split_pending_key(key: str, known_namespaces: Sequence[str]) -> tuple[str, str] | None:
    """Split "NAMESPACE.queue.NAME" into the namespace and the name.

    The known namespaces are tried first, because a namespace may itself contain ".queue.".
    """
    for namespace in [*known_namespaces, key.partition(".queue.")[0]]:
        prefix = f"{namespace}.queue."
        if key.startswith(prefix):
            return namespace, key.removeprefix(prefix)
    return None
