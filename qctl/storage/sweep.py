"""Runs lua/reclaim.lua once."""

from collections.abc import Sequence
from typing import NamedTuple

from qctl.connection.store import Store
from qctl.format import checks
from qctl.models import Duration
from qctl.storage.process_names import operator


class Sweep(NamedTuple):
    """One run of lua/reclaim.lua, which says what each field means."""

    cutoff: int
    now: int
    requeued: list[bytes]
    quarantined: list[bytes]
    remaining: int
    unleased: int
    repaired: int
    has_upkeep: int
    has_outbox: int
    promoted: int
    has_keys: int
    freed_keys: int
    has_migrated: int


async def sweep(
    store: Store,
    limit: int,
    cutoff: int = 0,
    older_than: Duration | None = None,
    mode: str = "any",
    receipts: Sequence[bytes] = (),
) -> Sweep:
    age = -1 if older_than is None else checks.offset("age", older_than)
    return Sweep(*await store.write("reclaim", limit, cutoff, age, mode, operator(), *receipts))
