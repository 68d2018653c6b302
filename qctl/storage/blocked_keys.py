"""Names the failed and quarantined messages that block their keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qctl.connection.store import Store
from qctl.format import order_entry, reasons
from qctl.models import State
from qctl.storage import lookup


@dataclass(frozen=True, slots=True)
class Blocked:
    """A key, and the failed or quarantined message that blocks it."""

    key: str
    id: str
    state: str
    reason: str | None = None


def parse(flat: Sequence[bytes]) -> tuple[Blocked, ...]:
    """From tickets, each followed by its score in `blocked`."""
    return tuple(
        Blocked(
            t.key, t.id, State.FAILED if float(score) == order_entry.FAILED else State.QUARANTINED
        )
        for t, score in zip(map(order_entry.parse, flat[::2]), flat[1::2], strict=True)
    )


async def with_reasons(store: Store, flat: Sequence[bytes]) -> tuple[Blocked, ...]:
    """As `parse`. A reason is None until the migration has indexed its message."""
    blocked = parse(flat)
    entries = await lookup.without_scan(store, sorted({each.id for each in blocked if each.id}))
    found = {entry.ticket: reasons.summary(entry.message.reason or "") for entry in entries}
    return tuple(replace(b, reason=found.get(t)) for t, b in zip(flat[::2], blocked, strict=True))
