"""Finds keys on every primary."""

import math
import time
from collections.abc import AsyncIterator

from qctl.connection.links import Command
from qctl.connection.transport import Call, Transport
from qctl.connection.urls import Address
from qctl.errors import Unavailable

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
    options: Command = ("MATCH", pattern, "COUNT", 2000)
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
                    cursor, keys = await view.run(Call(("SCAN", cursor, *options), node=node))
                    yield keys
                    if cursor == b"0":
                        break
            except Unavailable as error:
                errors[node] = error
        if errors and len(nodes) > 1:  # a replica may have taken over
            nodes = await transport.primaries()
    errors = {node: error for node, error in errors.items() if node in nodes}
    if errors:
        raise ShardsDown(errors) if len(errors) < len(nodes) else errors.popitem()[1]
