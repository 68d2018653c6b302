"""Acks a claim and publishes its next message: both, or neither."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, QctlError, Refused, keeping
from qctl.format import checks, hand_on
from qctl.format import payload as payloads
from qctl.format.receipts import check_receipt
from qctl.format.result import NO_RESULT, Result
from qctl.models import STATUSES, Payload, Status
from qctl.storage import outbox
from qctl.storage.receipt_batches import run_for_receipts


async def ack(store: Store, receipts: Sequence[str], result: Result | None = None) -> list[Status]:
    kind, data = result or NO_RESULT
    copies = checks.BATCH_BYTES // (len(data) or 1)  # each tracked message keeps its own
    most = max(1, min(copies, checks.BATCH_COUNT))
    return await run_for_receipts(store, "ack", [kind, data, ""], receipts, batch_size=most)


async def ack_and_hand_on(
    store: Store,
    receipts: Sequence[str],
    result: Result | None,
    then: str,
    payload: Payload,
    raw: bool,
) -> list[Status]:
    target = Store(store.transport, hand_on.check_next(store.name, then))
    if len(receipts) != 1:
        raise InvalidInput(f"one claim hands a payload on, and there are {len(receipts)}")
    if hand_on.is_empty(payload) and not raw:
        return await ack(store, receipts, result)
    next = hand_on.Handing(store.name)
    next.add(then, payloads.encode(payload, raw=raw))
    arguments = *(result or NO_RESULT), next.packed(store.transport.durability)
    call = store.call("ack", [*arguments, check_receipt(receipts[0])], "durable", with_outbox=True)
    await outbox.probe(target)
    if not await outbox.has_room(target):
        raise Refused(
            f"Redis is out of memory (maxmemory), so nothing can be handed on to {then}",
            "This call has not acked the claim. Renew it, and repeat the ack once there is room.",
        )
    statuses = [STATUSES[status] for status in await store.run(call)]
    conflicts: list[int] = []
    if statuses[0] in (Status.ACKED, Status.ALREADY):
        try:
            await outbox.relay(store, then, lambda _, count: conflicts.append(count))
        except QctlError as error:
            error.partial = statuses
            error.hint = f"The claim is acked. {error.hint} So does a repeat of this ack."
            raise
    if any(conflicts):
        with keeping(statuses):
            raise Conflict(
                f"{then} has quarantined the message, since its id has other content there",
                "The claim is acked. Retry or cancel the quarantined message.",
            )
    return statuses
