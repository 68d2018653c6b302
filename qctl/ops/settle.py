"""Renews and settles claims. Each function returns one status a receipt, in order."""

import random
from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Effect, Store
from qctl.errors import QctlError
from qctl.format import checks
from qctl.format.receipts import check_receipt
from qctl.format.result import NO_RESULT, Result
from qctl.models import STATUSES, Duration, Status


async def renew(
    store: Store, receipts: Sequence[str], lease: Duration | None = None
) -> list[Status]:
    asked = 0 if lease is None else checks.offset("lease", lease, zero=False)
    return await _each(store, "renew", [asked], receipts, "writes")


async def ack(store: Store, receipts: Sequence[str], result: Result | None = None) -> list[Status]:
    kind, data = result or NO_RESULT
    copies = checks.BATCH_BYTES // (len(data) or 1)  # each tracked message keeps its own
    most = max(1, min(copies, checks.BATCH_COUNT))
    return await _each(store, "ack", [kind, data, ""], receipts, batch_size=most)


async def reject(store: Store, receipts: Sequence[str], reason: str, retry: bool) -> list[Status]:
    arguments: list[Argument] = [int(retry), checks.reason(reason), random.getrandbits(31)]
    return await _each(store, "reject", arguments, receipts)


async def release(
    store: Store, receipts: Sequence[str], delay: Duration = 0, front: bool = False
) -> list[Status]:
    arguments: list[Argument] = [checks.offset("delay", delay), int(front)]
    if not front:
        return await _each(store, "release", arguments, receipts)
    # The last one pushed is the first one out, so the first receipt goes last.
    try:
        return (await _each(store, "release", arguments, receipts[::-1]))[::-1]
    except QctlError as error:
        error.partial = []  # those done are not the first ones; a repeat names them "already"
        raise


async def _each(
    store: Store,
    script: str,
    arguments: list[Argument],
    receipts: Sequence[str],
    effect: Effect = "durable",
    batch_size: int = checks.BATCH_COUNT,
) -> list[Status]:
    for receipt in receipts:
        check_receipt(receipt)
    statuses: list[Status] = []
    try:
        while len(statuses) < len(receipts):  # a script may stop early at its byte bound
            batch = receipts[len(statuses) : len(statuses) + batch_size]
            reply = await store.run(store.call(script, [*arguments, *batch], effect))
            statuses += map(STATUSES.__getitem__, reply)
    except QctlError as error:
        error.partial = statuses
        raise
    return statuses
