"""Fails claims, or schedules their retry."""

import random
from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.format import checks
from qctl.models import Status
from qctl.storage.receipt_chunks import run_for_receipts


async def reject(
    store: Store, receipts: Sequence[str], *, reason: str, retry: bool
) -> list[Status]:
    checks.flags(retry=retry)
    jitter_seed = random.getrandbits(31)  # for the random part of the backoff
    arguments: list[Argument] = [1 if retry else 0, checks.encode_reason(reason), jitter_seed]
    return await run_for_receipts(store, "reject", arguments, receipts)
