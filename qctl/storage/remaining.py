"""Counts what a queue has left to do. Unlike a summary, it needs only a worker's rights."""

from typing import NamedTuple

from qctl.connection.store import Store


class Remaining(NamedTuple):
    """lua/inspect/remaining.lua says what each field means."""

    exists: int
    messages: int
    unleased: int
    blocked_keys: int
    ever_failed: int
    ever_quarantined: int


async def remaining(store: Store) -> Remaining:
    return Remaining(*await store.read("inspect.remaining"))
