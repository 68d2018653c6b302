"""Counts a queue's unfinished work. Unlike a summary, this needs only a worker's permissions."""

from typing import NamedTuple

from qctl.connection.store import Store


class RemainingWork(NamedTuple):
    """The reply of lua/inspect/remaining.lua."""

    exists: int  # 0 or 1
    messages: int  # pending, delayed, claimed, or in the outbox
    unleased: int  # claims without a lease
    blocked_keys: int
    ever_failed: int
    ever_quarantined: int


async def count_remaining_work(store: Store) -> RemainingWork:
    return RemainingWork(*await store.read("inspect.remaining"))
