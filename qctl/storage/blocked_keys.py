"""Describes blocked ordering keys, and the dead letters that block them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qctl.connection.store import Store, pairs_of
from qctl.format import order_entry, reasons
from qctl.models import State
from qctl.storage import lookup


@dataclass(frozen=True, slots=True)
class BlockedKey:
    """An ordering key, and the failed or quarantined message that blocks it."""

    key: str
    id: str
    state: str
    reason: str | None = None


def parse(flat: Sequence[bytes]) -> tuple[BlockedKey, ...]:
    """Parse a flat list of order entries and their scores in the sorted set `blocked`."""
    blocked = []
    for stored, score in pairs_of(flat):
        head = order_entry.parse(stored)
        state = State.FAILED if float(score) == order_entry.FAILED_SCORE else State.QUARANTINED
        blocked.append(BlockedKey(head.key, head.id, state))
    return tuple(blocked)


async def parse_with_reasons(store: Store, flat: Sequence[bytes]) -> tuple[BlockedKey, ...]:
    """Like `parse`, and also look up why each message has failed.

    A reason is None if the migration from an older format has not indexed the message yet.
    """
    blocked = parse(flat)
    entries = await lookup.find_without_scan(store, sorted({key.id for key in blocked if key.id}))
    reason_of = {
        entry.order_entry: reasons.summary(entry.message.reason or "") for entry in entries
    }
    return tuple(
        replace(key, reason=reason_of.get(stored))
        for key, (stored, _) in zip(blocked, pairs_of(flat), strict=True)
    )
