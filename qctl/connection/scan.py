"""Scans the Redis keys of every primary."""

import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Unavailable

T = TypeVar("T")

_SCAN_COUNT = 2000
_RETRY_SECONDS_PER_SHARD = 1.0  # short, so that a shard that is down does not delay the others


class ShardsDown(Unavailable):
    """Some primaries of a cluster could not be read. All the other primaries were read."""

    def __init__(self, errors: dict[Address | None, Unavailable]) -> None:
        causes = "; ".join(error.cause for error in errors.values())
        super().__init__(f"the queues of some shards are unknown: {causes}", "The others are done.")
        self.count = len(errors)


async def scan(
    transport: Transport, pattern: str, deadline: float = math.inf
) -> AsyncIterator[list[bytes]]:
    """Yield pages of the Redis keys that match. As with SCAN, a key may come more than once.

    At the monotonic time `deadline`, the scan ends early, with no error.
    """

    async def read_page(view: Transport, call: Call) -> tuple[bytes, list[bytes]]:
        cursor, keys = await view.run(_with_option(call, "MATCH", pattern))
        return cursor, keys

    async for keys in _scan_primaries(transport, read_page, deadline):
        yield keys


@dataclass
class KeyPage:
    """One page of a scan of all Redis keys, with the streams and the lists among them."""

    keys: list[bytes]
    stream_keys: list[bytes] = field(default_factory=list)
    list_keys: list[bytes] = field(default_factory=list)

    @cached_property
    def lists(self) -> "KeyPage":
        """The page, with only its lists."""
        return KeyPage(self.list_keys)

    @cached_property
    def _all_names(self) -> bytes:
        """One search in this text rules out most pages, with no loop over their keys."""
        return b"\n".join([b"", *self.keys, b""])

    def keys_starting_with(self, *starts: bytes) -> list[bytes]:
        present = tuple(start for start in starts if b"\n" + start in self._all_names)
        return [key for key in self.keys if key.startswith(present)] if present else []

    def keys_ending_with(self, *endings: bytes) -> list[bytes]:
        present = tuple(ending for ending in endings if ending + b"\n" in self._all_names)
        return [key for key in self.keys if key.endswith(present)] if present else []

    def keys_containing(self, *fragments: bytes) -> list[bytes]:
        present = [re.escape(fragment) for fragment in fragments if fragment in self._all_names]
        return list(filter(re.compile(b"|".join(present)).search, self.keys)) if present else []


def scan_all(transport: Transport) -> AsyncIterator[KeyPage]:
    """Yield pages of all Redis keys.

    Each page is scanned again for its streams and for its lists. That costs far less than asking
    for the type of each key.
    """

    async def read_page(view: Transport, call: Call) -> tuple[bytes, KeyPage]:
        cursor, keys = await view.run(call)
        streams_cursor, streams = await view.run(_with_option(call, "TYPE", "stream"))
        lists_cursor, lists = await view.run(_with_option(call, "TYPE", "list"))
        if not cursor == streams_cursor == lists_cursor:
            # The keyspace changed in between, so the later scans may have covered other keys.
            types = await view.run_pipelined([("TYPE", key) for key in keys], returns_refusals=True)
            streams = [key for key, name in zip(keys, types, strict=True) if name == b"stream"]
            lists = [key for key, name in zip(keys, types, strict=True) if name == b"list"]
        return cursor, KeyPage(keys, streams, lists)

    return _scan_primaries(transport, read_page, math.inf)


def _with_option(call: Call, *option: str) -> Call:
    return call._replace(command=(*call.command, *option))


async def _scan_primaries(
    transport: Transport,
    read_page: Callable[[Transport, Call], Awaitable[tuple[bytes, T]]],
    deadline: float,
) -> AsyncIterator[T]:
    """Yield each page that `read_page` returns, for one primary after another.

    Primaries that are down are reported at the end, after all the others were read.
    """
    tried: set[Address | None] = set()
    errors: dict[Address | None, Unavailable] = {}
    nodes = await transport.primaries()
    view = (
        transport.with_timeouts(_RETRY_SECONDS_PER_SHARD, math.inf) if len(nodes) > 1 else transport
    )
    while untried := [node for node in nodes if node not in tried]:
        for node in untried:
            tried.add(node)
            cursor = b"0"
            try:
                while time.monotonic() < deadline:
                    call = Call(("SCAN", cursor, "COUNT", _SCAN_COUNT), node=node)
                    cursor, page = await read_page(view, call)
                    yield page
                    if cursor == b"0":
                        break
            except Unavailable as error:
                errors[node] = error
        if errors and len(nodes) > 1:  # a replica may have taken over
            nodes = await transport.primaries()
    # Ignore the errors of nodes that are no longer primaries.
    errors = {node: error for node, error in errors.items() if node in nodes}
    if errors:
        if len(errors) < len(nodes):
            raise ShardsDown(errors)
        _, last_error = errors.popitem()  # no primary could be read
        raise last_error
