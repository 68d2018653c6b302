"""Fails claims, or schedules their retry."""

import random
from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.format import checks
from qctl.models import Status
from qctl.storage.receipt_batches import run_for_receipts


async def reject(store: Store, receipts: Sequence[str], reason: str, retry: bool) -> list[Status]:
    arguments: list[Argument] = [int(retry), checks.reason(reason), random.getrandbits(31)]
    return await run_for_receipts(store, "reject", arguments, receipts)
