"""Waits until a claim may succeed. lua/lib/states/pending.lua has the waking side."""

import math
import time

from qctl.connection.store import Store
from qctl.errors import Refused

# Redis ends a blocked command at the next of its ten ticks a second, so a block of just over one
# tick lasts two. Between blocks, the list is polled for producers that wake nobody.
_TICK = 0.1
_BLOCK = 0.11
_LONGEST = 1.0  # then a claim looks at what wakes nobody: a pause, another client's delay


async def wait(store: Store, most: float = math.inf, polls: bool = True) -> None:
    """Takes nothing, and returns within `most` seconds. If it `polls`, a backlog ends it too."""
    keys, began = store.keys, time.monotonic()
    while (waited := time.monotonic() - began) < min(most, _LONGEST):
        if most - waited < _BLOCK + _TICK:
            await store.transport.sleep(min(most - waited, _TICK))
        else:
            move = ("BLMOVE", keys.part("wake"), keys.part("woken"), "RIGHT", "LEFT", _BLOCK)
            try:
                if await store.ask(*move, blocks=_BLOCK + _TICK) is not None:
                    return
            except Refused:  # at maxmemory; anything worse shows at the next claim
                await store.transport.sleep(2 * _TICK)
        if polls and await store.ask("LLEN", keys.pending):
            return
