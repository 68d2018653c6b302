"""Quarantines messages, by receipt or by id."""

from collections.abc import Iterable

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import InvalidInput, NotFound, attach_partial
from qctl.format import checks
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry
from qctl.format.receipts import check_receipt
from qctl.models import STATUS_BY_REPLY, State, Status
from qctl.storage import lookup
from qctl.storage.process_names import operator_name


async def quarantine(store: Store, *, receipt: str | None, id: str | None, reason: str) -> Status:
    """A lost claim is a status here, not an error."""
    if receipt is not None and id is None:
        location: list[Argument] = ["claimed", check_receipt(receipt), ""]
        (status,) = await _run_script(store, location, reason, by_id=False)
        return status
    if id is not None and receipt is None:
        checks.identifier("id", id, checks.MAX_ID_BYTES)
        return (await quarantine_many(store, [id], reason=reason))[id]
    raise InvalidInput("give either a claim or an id")


async def quarantine_many(store: Store, ids: Iterable[str], *, reason: str) -> dict[str, Status]:
    """Quarantine one message for each id.

    An id's status is "already" if the id has a quarantined message, and no other to quarantine.
    """
    requested = checks.strings("ids", ids)
    for id in requested:
        checks.identifier("id", id, checks.MAX_ID_BYTES)
    statuses: dict[str, Status] = {}
    with attach_partial(statuses):
        ids_to_try = set(requested)
        for _ in range(lookup.MAX_ROUNDS):
            if not ids_to_try:
                break
            ids_to_try = await _find_and_quarantine(store, ids_to_try, reason, statuses)
        if ids_to_try:
            raise lookup.MessageKeepsMoving(store, ids_to_try)
        if missing := sorted(set(requested) - statuses.keys()):
            raise NotFound(
                f"{store.name} has no claimed, pending or delayed message with id "
                + ", ".join(missing)
            )
    return statuses


async def _find_and_quarantine(
    store: Store, ids: set[str], reason: str, statuses: dict[str, Status]
) -> set[str]:
    """Make one attempt for each id, and update `statuses` in place.

    Returns the ids to try again, whose messages moved between the lookup and the script.
    """
    tried: set[str] = set()
    async for page in lookup.pages(store, ids, with_envelopes=False):
        to_quarantine: list[Entry] = []
        for entry in page:
            id = entry.message.id or ""
            state = State(entry.message.state)
            if state is State.QUARANTINED:
                statuses.setdefault(id, Status.ALREADY)
            is_dead_letter = state in DEAD_LETTER_STREAMS
            if not is_dead_letter and id not in tried:
                tried.add(id)
                to_quarantine.append(entry)
        for chunk in lookup.script_chunks(to_quarantine):
            while chunk:  # a script may stop early, at its byte limit
                handled = await _run_script(
                    store, lookup.script_arguments(chunk), reason, by_id=True
                )
                for entry, status in zip(chunk, handled, strict=False):
                    if status not in (Status.LOST, Status.CANCELLED):
                        statuses[entry.message.id or ""] = status
                chunk = chunk[len(handled) :]
    return {id for id in tried if statuses.get(id) is not Status.QUARANTINED}


async def _run_script(
    store: Store, locations: list[Argument], reason: str, *, by_id: bool
) -> list[Status]:
    is_unreadable = 0
    reply = await store.write_durably(
        "quarantine",
        checks.encode_reason(reason),
        is_unreadable,
        operator_name(),
        int(by_id),
        *locations,
    )
    return [STATUS_BY_REPLY[status] for status in reply]
