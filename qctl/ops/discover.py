"""Finds queues by their keys."""

import math
from collections.abc import AsyncIterator

from qctl.connection.transport import Transport
from qctl.format import keys


async def _pending_keys(
    transport: Transport, pattern: str, until: float = math.inf
) -> AsyncIterator[str]:
    async for page in transport.scan(pattern, until=until):
        for key in page:
            yield keys.pending_key_of(key.decode(errors="surrogateescape"))


async def names(transport: Transport) -> set[str]:
    """The namespace's queues, also those that have no pending message."""
    prefix = f"{transport.settings.namespace}.queue."
    found = _pending_keys(transport, f"*{keys.literal(prefix)}*")
    return {key.removeprefix(prefix) async for key in found if key.startswith(prefix)}


async def everywhere(transport: Transport, until: float) -> set[tuple[str, str]]:
    """The namespace and the name of whatever looks like a queue."""
    pending = _pending_keys(transport, "*.queue.*", until)
    found = (key.partition(".queue.") async for key in pending)
    return {(namespace, name) async for namespace, _, name in found if name}
