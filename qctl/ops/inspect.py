"""Counts a queue's messages, and looks up ids.

The listings of `qctl inspect` (--state, --id, --by-reason, the filters) are in ops/messages.py,
because they import much more than a count needs.
"""

from qctl.connection.store import Store
from qctl.format import checks
from qctl.storage.summary import Summary, read_summary


async def inspect(store: Store) -> Summary:
    return await read_summary(store, thorough=True)


async def knows(store: Store, id: str) -> bool:
    from qctl.storage import listing

    checks.strings("id", [id])
    return await listing.is_id_known(store, id)
