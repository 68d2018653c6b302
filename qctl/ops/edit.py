"""Replaces a message's payload."""

from collections.abc import Callable

from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, NotFound, Refused
from qctl.format import checks, envelope
from qctl.format import payload as payloads
from qctl.format.entry import Entry, Message, with_payload
from qctl.models import Payload, State
from qctl.storage import lookup
from qctl.storage.process_names import operator_name

# The new payload, or a function that returns the new payload for the current message.
PayloadOrEditor = Payload | Callable[[Message], Payload]

_UNCHANGED_HINT = "Nothing was changed. Look at the message again with qctl status."
_WAITING_STATES = {State.DELAYED, State.PENDING}


async def edit(store: Store, id: str, payload: PayloadOrEditor, *, raw: bool) -> bool:
    """Return whether the new payload differs from the old one."""
    checks.flags(raw=raw)
    if callable(payload):
        checks.callbacks(payload=payload)
    checks.identifier("id", id, checks.MAX_ID_BYTES)
    original = await _find_editable(store, id)
    old_message = with_payload(original.message, original.envelope)
    encoded = await _encode_new_payload(store, old_message, payload, raw)
    if encoded is None:
        return False

    entry = original
    for _ in range(lookup.MAX_ROUNDS):
        new_envelope = envelope.with_payload(entry.envelope, encoded)
        if _has_same_content(new_envelope, entry.envelope):
            return False
        location = lookup.script_arguments([entry])
        if await store.write_durably(
            "edit", operator_name(), entry.envelope, new_envelope, *location
        ):
            return True
        # The message has moved or changed. Try again if it has only moved, as when it became due.
        try:
            entry = await _find_editable(store, id)
        except NotFound:
            break
        is_still_waiting = {original.message.state, entry.message.state} <= _WAITING_STATES
        if not is_still_waiting or not _has_same_content(entry.envelope, original.envelope):
            break
    raise Conflict(f"{id} has changed meanwhile", _UNCHANGED_HINT)


async def _encode_new_payload(
    store: Store, old: Message, payload: PayloadOrEditor, raw: bool
) -> bytes | None:
    """Return the envelope's JSON members for the new payload.

    Returns None if `payload` is a function, and it returned the old payload.
    """
    if callable(payload):
        new = await store.transport.offload(payload, old)
        if new == old.payload:
            return None
        if old.encoding != "json" and isinstance(new, bytes):
            raw = True  # an opaque payload stays opaque, even if the new bytes look like JSON
    else:
        new = payload
    members, _, _ = payloads.encode(new, raw=raw)
    data = new.encode() if isinstance(new, str) else new
    if (
        old.encoding == "json"
        and not raw
        and isinstance(data, bytes)
        and payloads.starts_with_comment(data)
    ):
        raise InvalidInput(
            "the payload begins with a comment or a fence, which JSON does not allow",
            payloads.RAW_HINT,
        )
    return members


def _has_same_content(first_envelope: bytes, second_envelope: bytes) -> bool:
    """Whether two envelopes are equal, apart from their ids and timestamps."""
    _, _, *first = envelope.parse(first_envelope)
    _, _, *second = envelope.parse(second_envelope)
    return first == second


async def _find_editable(store: Store, id: str) -> Entry:
    """Return the only message with this id. Raises if that message is claimed or unreadable."""
    found = await lookup.find(store, {id}, with_envelopes=True)
    if not found:
        raise NotFound(f"{store.name} has no message with id {id}")
    if len(found) > 1:
        raise Conflict(f"{store.name} has {len(found)} messages with id {id}", _UNCHANGED_HINT)
    (entry,) = found
    if entry.message.receipt:
        raise Conflict(
            f"{id} is claimed by {entry.message.owner}, and its job may be running",
            "Nothing was changed. Quarantine the message, edit it, and then retry it.",
        )
    try:
        envelope.parse(entry.envelope)
    except envelope.UnreadableEnvelope as problem:
        raise Refused(f"{id} is unreadable: {problem}", "Publish the message again.") from None
    return entry
