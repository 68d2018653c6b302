"""Finds queues by their keys, qctl's own and those of PHP workers, in one scan."""

import math
from collections.abc import AsyncIterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from qctl.connection.scan import ShardsDown, scan
from qctl.connection.transport import Transport
from qctl.errors import Refused
from qctl.foreign.utopia import state as utopia
from qctl.format import checks, keys


class Found(NamedTuple):
    """With `down`, the names are those of the other shards."""

    names: list[str]
    down: ShardsDown | None = None


def matching(found: Found, glob: str | None) -> Found:
    if glob is None:
        return found
    checks.label("pattern", glob, checks.NAME_BYTES)
    return Found([name for name in found.names if fnmatchcase(name, glob)], found.down)


async def names(transport: Transport, until: float = math.inf, with_workers: bool = False) -> Found:
    """The namespace's queues, also those with no pending message. See `scan` for `until`.

    `with_workers` adds the names of which only the reports of workers know.
    """
    namespace, found = transport.settings.namespace, set[str]()
    pattern = f"*{keys.literal(namespace)}.[qpfd][uroae]*"  # queue, and Utopia's lists
    try:
        async for each, name in _queues(transport, pattern, [namespace], until, with_workers):
            found |= {name} if each == namespace else set()
    except ShardsDown as down:
        return Found(sorted(found), down)
    return Found(sorted(found))


def everywhere(transport: Transport, until: float) -> AsyncIterator[tuple[str, str]]:
    """The namespace and the name of whatever looks like a queue."""
    return _queues(transport, "*queue*.*", list(utopia.NAMESPACES), until)


async def _queues(
    transport: Transport,
    pattern: str,
    namespaces: list[str],
    until: float,
    with_workers: bool = False,
) -> AsyncIterator[tuple[str, str]]:
    """Utopia's lists count in the `namespaces`."""
    async for page in scan(transport, pattern, until):
        lists: dict[bytes, tuple[str, str]] = {}
        for key in page:
            text = key.decode(errors="surrogateescape")
            pending = keys.pending_key_of(text, with_workers)
            for namespace in [*namespaces, pending.partition(".queue.")[0]]:
                if name := namespace in namespaces and utopia.queue_of_list(namespace, text):
                    lists[key] = namespace, name
                    break
                if (name := pending.removeprefix(f"{namespace}.queue.")) != pending:
                    yield namespace, name
                    break
        kinds = [b"none"] * len(lists)
        with suppress(Refused):  # an ACL need not cover them
            kinds = await transport.each([("TYPE", key) for key in lists])
        for found, kind in zip(lists.values(), kinds, strict=True):
            if kind == b"list":
                yield found
