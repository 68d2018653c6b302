"""Gives claims back without spending an attempt."""

from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import QctlError
from qctl.format import checks
from qctl.models import Duration, Status
from qctl.storage.receipt_batches import run_for_receipts


async def release(
    store: Store, receipts: Sequence[str], delay: Duration = 0, front: bool = False
) -> list[Status]:
    arguments: list[Argument] = [checks.offset("delay", delay), int(front)]
    if not front:
        return await run_for_receipts(store, "release", arguments, receipts)
    # The last one pushed is the first one out, so the first receipt goes last.
    try:
        return (await run_for_receipts(store, "release", arguments, receipts[::-1]))[::-1]
    except QctlError as error:
        error.partial = []  # those done are not the first ones; a repeat names them "already"
        raise
