"""Sets messages aside."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.errors import NotFound, keeping
from qctl.format import checks
from qctl.format.entry import STREAMS, Entry, part_of
from qctl.format.receipts import check_receipt
from qctl.models import STATUSES, State, Status
from qctl.ops import search
from qctl.ops.actors import operator


async def by_receipt(store: Store, receipt: str, reason: str) -> Status:
    return await _move(store, "claimed", check_receipt(receipt), reason, by_id=False)


async def by_ids(store: Store, ids: Sequence[str], reason: str) -> dict[str, Status]:
    """Quarantine one message of each id. "already" if only the quarantine has one."""
    for id in ids:
        checks.label("id", id, checks.ID_BYTES)
    statuses: dict[str, Status] = {}

    async def take(entry: Entry) -> bool | None:
        id, state = entry.message.id or "", State(entry.message.state)
        if state is State.QUARANTINED:
            statuses[id] = Status.ALREADY
        if state in STREAMS:
            return None
        part = part_of(entry)
        status = await _move(
            store, part, entry.envelope if part == "pending" else entry.handle, reason
        )
        if was_there := status not in (Status.LOST, Status.CANCELLED):
            statuses[id] = status
        return was_there

    with keeping(statuses):
        left = await search.chase(store, set(ids), take, envelopes=False) if ids else set()
        if missing := sorted(left - statuses.keys()):
            raise NotFound(
                f"{store.name} has no claimed, pending or delayed message with id "
                + ", ".join(missing)
            )
    return statuses


async def _move(
    store: Store, part: str, handle: str | bytes, reason: str, by_id: bool = True
) -> Status:
    details = checks.reason(reason), 0, operator(), int(by_id)
    return STATUSES[await store.write_durably("quarantine", part, handle, *details)]
