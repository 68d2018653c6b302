"""Gives claims back without spending an attempt."""

from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import QctlError
from qctl.format import checks
from qctl.models import Duration, Status
from qctl.storage.receipt_chunks import run_for_receipts


async def release(
    store: Store, receipts: Sequence[str], *, delay: Duration, front: bool
) -> list[Status]:
    checks.flags(front=front)
    arguments: list[Argument] = [checks.relative_milliseconds("delay", delay), 1 if front else 0]
    if not front:
        return await run_for_receipts(store, "release", arguments, receipts)
    # Each message is pushed in front of the previous one. So release them in reverse order.
    try:
        reversed_statuses = await run_for_receipts(store, "release", arguments, receipts[::-1])
    except QctlError as error:
        # `partial` lists the statuses of the first receipts, but it is the last receipts that were
        # released. So report none. If the call is repeated, those receipts get "already".
        error.partial = []
        raise
    return reversed_statuses[::-1]
