"""Waits until a claim may succeed.

When a message becomes pending, lua/lib/states/pending.lua pushes a token to the list `wake`, on
which this module blocks. Other producers push no token, so the pending list is also polled.
"""

import math
import time

from qctl.connection.store import Store
from qctl.errors import Refused

# Redis checks the timeouts of blocked commands once in each tick.
_TICK = 0.1
# The timeout in seconds of each block. It is just over one tick, so a block lasts about two ticks.
_BLOCK = 0.11
# The longest wait in seconds. The caller's next claim then notices the changes that push no token,
# such as a pause or a message that another client has delayed.
_LONGEST = 1.0


async def wait(store: Store, max_seconds: float = math.inf, poll_pending: bool = True) -> bool:
    """Return when a claim is worth trying, or after `max_seconds`. This claims nothing.

    With `poll_pending`, also return as soon as the pending list is not empty. Returns whether
    the cause of the wake-up is that a schedule was set.
    """
    keys = store.keys
    started = time.monotonic()
    while (waited := time.monotonic() - started) < min(max_seconds, _LONGEST):
        if max_seconds - waited < _BLOCK + _TICK:  # a block could overrun the deadline
            await store.transport.sleep(min(max_seconds - waited, _TICK))
        else:
            move = ("BLMOVE", keys.part("wake"), keys.part("woken"), "RIGHT", "LEFT", _BLOCK)
            try:
                token = await store.run_command(*move, block_seconds=_BLOCK + _TICK)
                if token is not None:
                    return bool(token == b"schedule")
            except Refused:  # as at maxmemory. The next claim reports any worse problem.
                await store.transport.sleep(2 * _TICK)
        if poll_pending and await store.run_command("LLEN", keys.pending):
            break
    return False
