"""Sets messages aside."""

from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import NotFound, keeping
from qctl.format import checks
from qctl.format.entry import STREAMS, Entry
from qctl.format.receipts import check_receipt
from qctl.models import STATUSES, State, Status
from qctl.storage import lookup
from qctl.storage.process_names import operator


async def by_receipt(store: Store, receipt: str, reason: str) -> Status:
    return (await _move(store, ["claimed", check_receipt(receipt), ""], reason, by_id=False))[0]


async def by_ids(store: Store, ids: Sequence[str], reason: str) -> dict[str, Status]:
    """Quarantine one message of each id. "already" if only the quarantine has one."""
    for id in ids:
        checks.label("id", id, checks.ID_BYTES)
    statuses: dict[str, Status] = {}
    with keeping(statuses):
        left = set(ids)
        for _ in range(lookup.ROUNDS):
            left = left and await _take(store, left, reason, statuses)
        if left:
            raise lookup.TooFast(store, left)
        if missing := sorted(set(ids) - statuses.keys()):
            raise NotFound(
                f"{store.name} has no claimed, pending or delayed message with id "
                + ", ".join(missing)
            )
    return statuses


async def _take(store: Store, ids: set[str], reason: str, statuses: dict[str, Status]) -> set[str]:
    """Returns the ids whose message had moved on."""
    tried: set[str] = set()
    async for page in lookup.pages(store, ids, envelopes=False):
        chosen: list[Entry] = []
        for entry in page:
            id, state = entry.message.id or "", State(entry.message.state)
            if state is State.QUARANTINED:
                statuses.setdefault(id, Status.ALREADY)
            if state not in STREAMS and id not in tried:
                tried.add(id)
                chosen.append(entry)
        for batch in lookup.batches(chosen):
            while batch:  # a script may stop at its byte bound
                handled = await _move(store, lookup.names(batch), reason)
                for entry, status in zip(batch, handled, strict=False):
                    if status not in (Status.LOST, Status.CANCELLED):
                        statuses[entry.message.id or ""] = status
                batch = batch[len(handled) :]
    return {id for id in tried if statuses.get(id) is not Status.QUARANTINED}


async def _move(
    store: Store, names: list[Argument], reason: str, by_id: bool = True
) -> list[Status]:
    details = checks.reason(reason), 0, operator(), int(by_id)
    return [STATUSES[each] for each in await store.write_durably("quarantine", *details, *names)]
