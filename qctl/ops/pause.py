"""Pauses and resumes a queue."""

from qctl.connection.store import Store
from qctl.format import checks
from qctl.storage.policy import Policy, parse_policy
from qctl.storage.process_names import operator


async def set_paused(store: Store, paused: bool, reason: str = "") -> Policy:
    event, why = "paused" if paused else "resumed", checks.reason(reason, checks.PROGRESS_BYTES)
    return parse_policy(await store.write("config", operator(), event, why, "paused", int(paused)))
