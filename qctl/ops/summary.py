"""Counts one queue's messages."""

from qctl.connection.store import Store, text
from qctl.format.receipts import claimed_at
from qctl.models import Summary

COUNTERS = (
    *("published", "claimed", "acked", "rescheduled", "failed", "released"),
    *("reclaimed", "quarantined", "retried", "imported", "purged"),
)
_COUNTS = ("pending", "delayed", "claimed", "expired", "unleased", "failed", "quarantined", "ids")


async def summary(store: Store) -> Summary:
    reply = await store.read("inspect.summary", *COUNTERS)
    found = {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}

    def age(milliseconds: int) -> float | None:
        return max(0, found["now"] - milliseconds) / 1000 if milliseconds else None

    return Summary(
        queue=store.name,
        **{name: found[name] for name in _COUNTS},
        paused=found["paused"] == 1,
        oldest_pending_seconds=age(found["published_at"]),
        oldest_expired_seconds=age(found["expired_at"]),
        oldest_expired_owner=text(found["expired_owner"]) or None,
        oldest_unleased_seconds=age(claimed_at(text(found["unleased_receipt"]))),
        oldest_unleased_owner=text(found["unleased_owner"]) or None,
        inconsistent=found["inconsistent"],
        counters=dict(zip(COUNTERS, map(_counter, found["counters"]), strict=True)),
        exists=found["keys"] > 0,
    )


def _counter(stored: bytes | None) -> int | None:
    if stored is None:
        return 0
    return int(stored) if len(stored) < 20 and stored.isdigit() else None
