"""Checks that a queue exists, and builds the `NotFound` errors for queues.

A missing queue is most often a typo or the wrong namespace, so the errors suggest alternatives.
"""

import time
from contextlib import suppress

from qctl.connection.scan import ShardsDown
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NotFound, Refused
from qctl.foreign.records import KeySample
from qctl.foreign.utopia import detect
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import UtopiaCounts
from qctl.ops import discover
from qctl.storage.summary import Summary, read_summary
from qctl.text import suggest_similar

_MAX_SUGGESTED_NAMESPACES = 3


async def expect(transport: Transport, name: str | None) -> None:
    """Raise `NotFound` unless the queue exists. With no name, any queue will do."""
    if name is None:
        found = await discover.find_queues(transport)
        if found.shard_error and not found.names:
            raise found.shard_error
        exists = bool(found.names)
    else:
        exists = await _exists(Store(transport, name))
    if not exists:
        raise await error_with_suggestions(transport, name or "")


async def expect_ever_used(store: Store) -> None:
    """Like `expect`, but also accept an empty queue that PHP workers have used before."""
    if await _exists(store):
        return
    with suppress(Refused):  # the user's ACL may not cover the keys of PHP workers
        if await utopia.was_used(store):
            return
    raise await error_with_suggestions(store.transport, store.name)


async def _exists(store: Store) -> bool:
    """A queue that Redis refuses to read counts as existing. The next command reports why."""
    try:
        counts = await read_summary(store)
        if counts.exists:
            return True
        php_counts = await read_utopia_counts(store, counts)
        return bool(php_counts and php_counts.exists)
    except Refused:
        return True


async def read_utopia_counts(
    store: Store, counts: Summary, jobs: KeySample | None = None
) -> UtopiaCounts | None:
    """Count what PHP workers keep for this queue.

    `jobs` are the queue's `jobs` keys, if the caller has already scanned for them. Only a scan
    finds those keys, so this function scans if the queue seems to have no other Redis key.
    """
    php_counts = await utopia.read_counts_if_used(store, jobs)
    has_other_keys = counts.exists or (php_counts and php_counts.exists)
    if jobs is None and not has_other_keys:
        return await utopia.read_counts_if_used(store, await detect.scan_job_keys(store))
    return php_counts


async def error_with_suggestions(
    transport: Transport, name: str = "", seconds: float = 2
) -> NotFound:
    """Return the error for a missing queue, or for an empty namespace if there is no `name`.

    It scans for up to `seconds`, to suggest similar names and other namespaces.
    """
    own_namespace = transport.settings.namespace
    found: set[tuple[str, str]] = set()
    with suppress(Refused, ShardsDown):  # Refused means that the user may not run SCAN
        async for hit in discover.scan_all_namespaces(transport, time.monotonic() + seconds):
            found.add((hit.prefix, hit.name))

    own_queues = {queue for namespace, queue in found if namespace == own_namespace}
    other_namespaces = {
        namespace
        for namespace, queue in found
        if namespace != own_namespace and (not name or queue == name)
    }
    hints = []
    if suggestion := suggest_similar(name, sorted(own_queues)):
        hints.append(suggestion)
    if other_namespaces:
        flags = [f"--namespace {namespace}" for namespace in sorted(other_namespaces)]
        hints.append(f"Try {' or '.join(flags[:_MAX_SUGGESTED_NAMESPACES])}.")
    if "*" in name or "?" in name:
        hints.append("For a pattern, use --match.")
    if not (name or found):
        hints.append("qctl survey finds the queues of other systems.")
    return no_such_queue(own_namespace, name, " ".join(hints))


def no_such_queue(namespace: str, name: str, hint: str = "") -> NotFound:
    """Return the error for a missing queue, without scanning for suggestions."""
    what = f"queue named {name}" if name else "queues"
    return NotFound(f"namespace {namespace} has no {what}", hint)


def no_matching_queue(transport: Transport, glob: str) -> NotFound:
    return NotFound(f"namespace {transport.settings.namespace} has no queue that matches {glob}")
