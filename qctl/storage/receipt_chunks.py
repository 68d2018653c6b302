"""Runs a script that renews or settles claims, on any number of receipts."""

from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Effect, Store
from qctl.errors import QctlError
from qctl.format import checks
from qctl.format.receipts import check_receipt
from qctl.models import STATUS_BY_REPLY, Status


async def run_for_receipts(
    store: Store,
    script: str,
    arguments: list[Argument],
    receipts: Sequence[str],
    effect: Effect = "durable",
    chunk_size: int = checks.CHUNK_COUNT,
) -> list[Status]:
    """Run `script` on each chunk of receipts, and return one status for each receipt, in order.

    Each chunk follows `arguments` in ARGV. After an error, its `partial` has the statuses so far.
    """
    for receipt in receipts:
        check_receipt(receipt)
    statuses: list[Status] = []
    try:
        while len(statuses) < len(receipts):  # a script may stop early, at its byte limit
            chunk = receipts[len(statuses) : len(statuses) + chunk_size]
            reply = await store.run(store.build_call(script, [*arguments, *chunk], effect))
            statuses += map(STATUS_BY_REPLY.__getitem__, reply)
    except QctlError as error:
        error.partial = statuses
        raise
    return statuses
