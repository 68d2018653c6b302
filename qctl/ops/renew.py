"""Extends the leases of claims."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.format import checks
from qctl.models import Duration, Status
from qctl.storage.receipt_chunks import run_for_receipts


async def renew(
    store: Store, receipts: Sequence[str], lease: Duration | None = None
) -> list[Status]:
    # 0 tells the script to reuse the lease that each message was claimed with.
    lease_ms = (
        0 if lease is None else checks.relative_milliseconds("lease", lease, allow_zero=False)
    )
    return await run_for_receipts(store, "renew", [lease_ms], receipts, "writes")
