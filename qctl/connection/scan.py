"""Finds keys on every primary."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, TypeVar

from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Unavailable

T = TypeVar("T")

_PAGE = 2000
_PATIENCE = 1.0  # seconds for one of several primaries, so that the others are not kept waiting


class ShardsDown(Unavailable):
    """Some primaries of a cluster could not be read. All the others were."""

    def __init__(self, errors: dict[Address | None, Unavailable]) -> None:
        causes = "; ".join(error.cause for error in errors.values())
        super().__init__(f"the queues of some shards are unknown: {causes}", "The others are done.")
        self.count = len(errors)


async def scan(
    transport: Transport, pattern: str, until: float = math.inf
) -> AsyncIterator[list[bytes]]:
    """Pages of the keys that match. A key may come more than once.

    It gives up, and says nothing, at the monotonic time `until`.
    """

    async def read(view: Transport, call: Call) -> tuple[bytes, list[bytes]]:
        cursor, keys = await view.run(_narrowed(call, "MATCH", pattern))
        return cursor, keys

    async for keys in _walk(transport, read, until):
        yield keys


class Page(NamedTuple):
    keys: list[bytes]
    streams: list[bytes]  # the part of them that may be streams, which no name gives away


def scan_all(transport: Transport) -> AsyncIterator[Page]:
    """Every key. Asking for each page's streams costs far less than asking for each key's type."""

    async def read(view: Transport, call: Call) -> tuple[bytes, Page]:
        cursor, keys = await view.run(call)
        reached, streams = await view.run(_narrowed(call, "TYPE", "stream"))
        # After a change in between, the second reply may cover another stretch.
        return cursor, Page(keys, streams if reached == cursor else keys)

    return _walk(transport, read, math.inf)


def _narrowed(call: Call, *option: str) -> Call:
    return call._replace(command=(*call.command, *option))


async def _walk(
    transport: Transport,
    read: Callable[[Transport, Call], Awaitable[tuple[bytes, T]]],
    until: float,
) -> AsyncIterator[T]:
    tried: set[Address | None] = set()
    errors: dict[Address | None, Unavailable] = {}
    nodes = await transport.primaries()
    view = transport.with_timeouts(_PATIENCE, math.inf) if len(nodes) > 1 else transport
    while untried := [node for node in nodes if node not in tried]:
        for node in untried:
            tried.add(node)
            cursor = b"0"
            try:
                while time.monotonic() < until:
                    call = Call(("SCAN", cursor, "COUNT", _PAGE), node=node)
                    cursor, page = await read(view, call)
                    yield page
                    if cursor == b"0":
                        break
            except Unavailable as error:
                errors[node] = error
        if errors and len(nodes) > 1:  # a replica may have taken over
            nodes = await transport.primaries()
    errors = {node: error for node, error in errors.items() if node in nodes}
    if errors:
        raise ShardsDown(errors) if len(errors) < len(nodes) else errors.popitem()[1]
