"""Acks claims, and optionally hands a message on to another queue (`ack --then`).

The next queue may be on another shard, so no single script can do a hand-on. First, one script acks
the claim and adds the next message to this queue's outbox. It does both or neither
(lua/lib/transfer/ack_and_hand_on.lua). Then storage/outbox.py forwards the message to the next
queue. If the process dies before that, any worker, reclaim or drain of this queue forwards it.

`Queue.ack(then=...)` uses this module, which runs lua/ack.lua and forwards the message before it
returns. A worker does not use this module. A worker acks in ops/dispatch.py, and forwards in the
background, in worker/outbox_forwarder.py.
"""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, QctlError, Refused, attach_partial
from qctl.format import checks, hand_on
from qctl.format import payload as payloads
from qctl.format import result as results
from qctl.format.receipts import check_receipt
from qctl.format.result import NO_RESULT, EncodedResult
from qctl.models import STATUS_BY_REPLY, Payload, Status
from qctl.storage import outbox
from qctl.storage.receipt_chunks import run_for_receipts

_NO_HAND_ON = ""


async def ack(
    store: Store,
    receipts: Sequence[str],
    *,
    result: object,
    then: str | None,
    payload: Payload | None,
    id: str | None,
    raw: bool,
) -> list[Status]:
    """Return one status for each receipt. A lost claim is a status here, not an error."""
    encoded_result = None if result is None else results.encode_result(result)
    if then is None and payload is None and id is None and raw is False:
        return await _ack_only(store, receipts, encoded_result)

    checks.flags(raw=raw)
    if id is not None:
        checks.identifier("id", id, checks.MAX_ID_BYTES)
    if then is None or payload is None:
        raise InvalidInput("to hand on, give both the next queue and a payload")
    if len(receipts) != 1:
        raise InvalidInput(f"to hand on, give exactly one claim, not {len(receipts)}")
    if id is None or (then == store.name and await _is_claimed_id(store, receipts[0], id)):
        hand_on.check_next_queue(store.name, then)
    next_queue = Store(store.transport, then)
    if hand_on.is_blank_output(payload) and not raw:
        return await _ack_only(store, receipts, encoded_result)

    next_messages = hand_on.HandOnMessages(store.name)
    next_messages.add(next_queue.name, payloads.encode(payload, raw=raw), id)
    status = await _ack_into_outbox(store, receipts[0], encoded_result, next_queue, next_messages)
    # ALREADY means that this call repeats an ack whose message may still be in the outbox.
    if status in (Status.ACKED, Status.ALREADY):
        await _forward_outbox(store, then, ack_status=status)
        await _forward_completions(store)
    return [status]


async def _is_claimed_id(store: Store, receipt: str, id: str) -> bool:
    header = await store.run_command("HGET", store.keys.part("claims"), check_receipt(receipt))
    return bool(header and header.endswith(b"\t" + id.encode()))  # a header ends with the id


async def _ack_only(
    store: Store, receipts: Sequence[str], result: EncodedResult | None
) -> list[Status]:
    kind, data = result or NO_RESULT
    # Each tracked message stores its own copy of the result, so a large result needs small chunks.
    copies_that_fit = checks.CHUNK_BYTES // (len(data) or 1)
    chunk_size = max(1, min(copies_that_fit, checks.CHUNK_COUNT))
    statuses = await run_for_receipts(
        store, "ack", [kind, data, _NO_HAND_ON], receipts, chunk_size=chunk_size
    )
    if store.needs_all_keys:  # the queue uses batches
        await _forward_completions(store)
    return statuses


async def _forward_completions(store: Store) -> None:
    """Forward the completion of any batch that the ack has completed."""
    from qctl.storage import batches

    await batches.forward_completions(store)


async def _ack_into_outbox(
    store: Store,
    receipt: str,
    result: EncodedResult | None,
    next_queue: Store,
    next_messages: hand_on.HandOnMessages,
) -> Status:
    """Step 1 of a hand-on: ack the claim, and add the next message to this queue's outbox."""
    kind, data = result or NO_RESULT
    packed_messages = next_messages.pack(hand_on.nonce_and_durability(store.transport.durability))
    call = store.build_call(
        "ack", [kind, data, packed_messages, check_receipt(receipt)], "durable", with_outbox=True
    )
    # An ack cannot be undone, so first check that the next queue would accept the message.
    await outbox.check_access(next_queue)
    if not await outbox.has_room(next_queue):
        raise Refused(
            f"Redis is out of memory (maxmemory), so nothing can be handed on to {next_queue.name}",
            "This call has not acked the claim. Renew it, and repeat the ack once there is room.",
        )
    (status,) = await store.run(call)
    return STATUS_BY_REPLY[status]


async def _forward_outbox(store: Store, next_queue: str, ack_status: Status) -> None:
    """Step 2 of a hand-on: forward everything that the outbox has for the next queue."""
    conflict_counts: list[int] = []
    try:
        await outbox.forward(store, next_queue, lambda _, count: conflict_counts.append(count))
    except QctlError as error:
        error.partial = [ack_status]
        error.hint = (
            f"The claim is acked. {error.hint} Repeating this ack also forwards the message."
        )
        raise
    if any(conflict_counts):
        with attach_partial([ack_status]):
            raise Conflict(
                f"{next_queue} has quarantined the message, because that queue already has the "
                "same id with another payload or ordering key",
                "The claim is acked. Retry or cancel the quarantined message.",
            )
