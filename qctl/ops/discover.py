"""Finds queues by their keys, qctl's own and those of PHP workers, in one scan."""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from qctl.connection.scan import ShardsDown, scan
from qctl.connection.transport import Transport
from qctl.foreign.server import Server, name_of
from qctl.foreign.system import Sample, Sign
from qctl.foreign.utopia import detect
from qctl.foreign.utopia.state import NAMESPACES
from qctl.format import checks, keys

_OF_WORKERS = b"qctl:workers:"


class Found(NamedTuple):
    """With `down`, the names are those of the other shards. After a scan, `jobs` has Utopia's.

    `with_workers` are the queues that workers have reported to, whether they match or not.
    """

    names: list[str]
    down: ShardsDown | None = None
    jobs: Mapping[str, Sample] | None = None
    with_workers: Collection[str] | None = None


def matching(found: Found, glob: str | None) -> Found:
    if glob is None:
        return found
    checks.label("pattern", glob, checks.NAME_BYTES)
    return found._replace(names=[name for name in found.names if fnmatchcase(name, glob)])


async def names(transport: Transport, until: float = math.inf, with_workers: bool = False) -> Found:
    """The namespace's queues, also those with no pending message. See `scan` for `until`.

    `with_workers` adds the names of which only the reports of workers know.
    """
    namespace, found = transport.settings.namespace, defaultdict[str, Sample](Sample)
    pattern = f"*{keys.literal(namespace)}.[qpfdrj][uroae]*"  # queue, and what Utopia's hold
    reported_to, down = set(), None
    try:
        async for sign in _queues(transport, pattern, [namespace], until, with_workers):
            if sign.prefix == namespace and sign.key == _OF_WORKERS:
                reported_to.add(sign.name)
            elif sign.prefix == namespace:
                found[sign.name].add(sign.key)
    except ShardsDown as error:
        down = error
    return Found(sorted({*found, *reported_to}), down, found, reported_to)


def everywhere(transport: Transport, until: float) -> AsyncIterator[Sign]:
    """Whatever looks like a queue."""
    return _queues(transport, "*queue*.*", NAMESPACES, until)


async def _queues(
    transport: Transport,
    pattern: str,
    namespaces: Sequence[str],
    until: float,
    with_workers: bool = False,
) -> AsyncIterator[Sign]:
    """The keys of PHP workers count in the `namespaces`."""
    server = Server(transport)
    of_php = tuple(f"{each}.{part}." for each in namespaces for part in detect.HOLDING)
    async for page in scan(transport, pattern, until):
        others = []
        for key in page:
            pending = keys.pending_key_of(name_of(key), with_workers)
            if pending.startswith(of_php):
                others.append(key)
                continue
            for namespace in [*namespaces, pending.partition(".queue.")[0]]:
                if (name := pending.removeprefix(f"{namespace}.queue.")) != pending:
                    yield Sign(namespace, name, _OF_WORKERS * key.startswith(_OF_WORKERS))
                    break
        for sign in await detect.recognize(server, others, namespaces):
            if sign.prefix in namespaces:
                yield sign
