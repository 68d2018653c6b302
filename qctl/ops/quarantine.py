"""Sets one message aside."""

from qctl.connection.store import Store
from qctl.errors import NotFound
from qctl.format import checks
from qctl.format.receipts import check_receipt
from qctl.models import STATUSES, State, Status
from qctl.ops import listing


async def by_receipt(store: Store, receipt: str, reason: str) -> Status:
    return await _move(store, State.CLAIMED, check_receipt(receipt), reason)


async def by_id(store: Store, id: str, reason: str) -> Status:
    """Quarantine the oldest message with this id. "already" if only the quarantine has one."""
    checks.label("id", id, checks.ID_BYTES)
    wanted = listing.Filter(ids={id})
    # In the order in which messages flow, and round again for one that moved meanwhile.
    for state in (State.CLAIMED, State.DELAYED, State.PENDING, State.CLAIMED, State.DELAYED):
        async for page in listing.pages(store, state, wanted):
            for entry in page:
                handle = entry.envelope if state is State.PENDING else entry.handle
                if (status := await _move(store, state, handle, reason)) is not Status.LOST:
                    return status
    if await anext(listing.messages(store, State.QUARANTINED, wanted), None):
        return Status.ALREADY
    raise NotFound(f"{store.name} has no claimed, pending or delayed message with id {id}")


async def _move(store: Store, state: State, handle: str | bytes, reason: str) -> Status:
    reply = await store.write_durably("quarantine", state.value, handle, checks.reason(reason), 0)
    return STATUSES[reply]
