"""Replaces a message's payload."""

from collections.abc import Callable

from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, NotFound, Refused
from qctl.format import checks, envelope
from qctl.format import payload as payloads
from qctl.format.entry import Entry, Message, with_payload
from qctl.models import Payload, State
from qctl.storage import lookup
from qctl.storage.process_names import operator

Change = Payload | Callable[[Message], Payload]

_UNCHANGED = "Nothing was changed. Look at it again with qctl status."


async def edit(store: Store, id: str, change: Change, raw: bool) -> bool:
    """Returns whether the payload was another before."""
    checks.label("id", id, checks.ID_BYTES)
    entry = first = await _find(store, id)
    encoded = await _encoded(store, with_payload(first.message, first.envelope), change, raw)
    if encoded is None:
        return False
    for _ in range(lookup.ROUNDS):
        new = envelope.with_payload(entry.envelope, encoded)
        if _substance(new) == _substance(entry.envelope):
            return False
        if await store.write_durably(
            "edit", operator(), entry.envelope, new, *lookup.names([entry])
        ):
            return True
        try:  # it may only have become due
            entry = await _find(store, id)
        except NotFound:
            break
        is_waiting = {first.message.state, entry.message.state} <= {State.DELAYED, State.PENDING}
        if not is_waiting or _substance(entry.envelope) != _substance(first.envelope):
            break
    raise Conflict(f"{id} has changed meanwhile", _UNCHANGED)


async def _encoded(store: Store, old: Message, change: Change, raw: bool) -> bytes | None:
    """The envelope's members for the new payload. None if a function has left it as it was."""
    new = await store.transport.offload(change, old) if callable(change) else change
    if callable(change):
        if new == old.payload:
            return None
        raw = raw or (old.encoding != "json" and isinstance(new, bytes))  # it stays opaque
    members = payloads.encode(new, raw=raw)[0]
    data = new.encode() if isinstance(new, str) else new
    if old.encoding == "json" and not raw and isinstance(data, bytes) and payloads.is_comment(data):
        raise InvalidInput(
            "it begins with a comment or a fence, which JSON does not allow", payloads.RAW_HINT
        )
    return members


def _substance(data: bytes) -> object:
    return envelope.parse(data)[2:]


async def _find(store: Store, id: str) -> Entry:
    found = await lookup.find(store, {id}, envelopes=True)
    if not found:
        raise NotFound(f"{store.name} holds no message with id {id}")
    if len(found) > 1:
        raise Conflict(f"{store.name} holds {len(found)} messages with id {id}", _UNCHANGED)
    (entry,) = found
    if entry.message.receipt:
        raise Conflict(
            f"{id} is claimed by {entry.message.owner}, and its job may be running",
            "Nothing was changed. Quarantine it, edit it, and retry it.",
        )
    try:
        envelope.parse(entry.envelope)
    except envelope.Unreadable as problem:
        raise Refused(f"{id} is unreadable: {problem}", "Publish it anew.") from None
    return entry
