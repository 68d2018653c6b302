"""Pauses and resumes a queue."""

from qctl import ops
from qctl.connection.store import Store
from qctl.format import checks
from qctl.storage.policy import Policy, parse_policy
from qctl.storage.process_names import operator_name


async def pause(store: Store, *, reason: str) -> Policy:
    return await _set_paused(store, paused=True, reason=reason)


async def resume(store: Store) -> Policy:
    return await _set_paused(store, paused=False, reason="")


async def _set_paused(store: Store, *, paused: bool, reason: str) -> Policy:
    await ops.not_found.expect_ever_used(store)  # otherwise a mistyped name would create a queue
    event = "paused" if paused else "resumed"
    journal_text = checks.encode_reason(reason, checks.MAX_PROGRESS_BYTES)
    reply = await store.write("config", operator_name(), event, journal_text, "paused", int(paused))
    return parse_policy(reply)
