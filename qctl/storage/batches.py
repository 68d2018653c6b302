"""Reads and changes the records of batches. lua/lib/batches/batches.lua describes a record."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from qctl.connection.store import Store
from qctl.errors import NoSuchBatch, QctlError
from qctl.format import checks
from qctl.models import datetime_from_ms
from qctl.text import suggest_similar

BatchRecord = dict[str, Any]

# Each message of a batch is in exactly one of these counts.
COUNTS = ("done", "remaining", "failed", "quarantined", "cancelled", "purged", "moved", "gone")


@dataclass(frozen=True, slots=True)
class Batch:
    """A batch's state and counts at one instant. The counts add up to `total`.

    Attributes:
        state: "open" while the batch is being published, then "closed", and "complete" once all
            its messages have ended. A failed or quarantined message has not ended.
        remaining: Messages that are pending, delayed or claimed.
        gone: Messages that another client took, so that their end is unknown.
        then: The queue that gets the completion message, or None.
        completion_id: The id of that message.
        published_at: When the publisher last added messages.
    """

    queue: str
    name: str
    state: str
    total: int
    done: int
    remaining: int
    failed: int
    quarantined: int
    cancelled: int
    purged: int
    moved: int
    gone: int
    then: str | None
    completion_id: str | None
    opened_at: datetime | None
    published_at: datetime | None
    completed_at: datetime | None

    @property
    def ok(self) -> bool:
        """Whether the batch is complete, and every one of its messages is done."""
        return self.state == "complete" and self.done == self.total

    def describe(self) -> str:
        """Return a line such as "batch may is closed: 37 of 40 done, 3 remaining"."""
        return f"batch {self.name} is {self.state}: {self.describe_counts()}"

    def describe_counts(self) -> str:
        """Return text such as "37 of 40 done, 1 remaining, 2 failed"."""
        others = (f"{count:,} {name}" for name in COUNTS[1:] if (count := getattr(self, name)))
        return ", ".join([f"{self.done:,} of {self.total:,} done", *others])


def to_batch(record: BatchRecord) -> Batch:
    return Batch(
        queue=record["queue"],
        name=record["name"],
        state=record["state"],
        total=record["total"],
        **{name: record[name] for name in COUNTS},
        then=record["next_queue"] or None,
        completion_id=record["completion_id"] if record["next_queue"] else None,
        opened_at=datetime_from_ms(record["opened_at"]),
        published_at=datetime_from_ms(record["published_at"]),
        completed_at=datetime_from_ms(record.get("completed_at", 0)),
    )


def parse(stored: bytes | None) -> BatchRecord | None:
    """Returns None for a record that is missing or damaged."""
    try:
        record: BatchRecord = json.loads(stored or b"")
        to_batch(record)
    except (ValueError, TypeError, LookupError):
        return None
    return record


def count_unended(record: BatchRecord) -> int:
    return int(record["remaining"] + record["failed"] + record["quarantined"])


def check_name(name: str) -> None:
    checks.identifier("batch's name", name, checks.MAX_SHORT_NAME_BYTES)


async def read_record(store: Store, name: str) -> BatchRecord:
    """Raises `NoSuchBatch` if the queue has no batch with this name."""
    check_name(name)
    key = store.keys.part("batches")
    number = await store.run_command("HGET", key, f"={name}")
    record = number and parse(await store.run_command("HGET", key, b"#" + number))
    if not record:
        names = [each["name"] for each in await read_all_records(store)]
        raise NoSuchBatch(
            f"{store.name} has no batch named {name}",
            suggest_similar(name, names) or "A complete batch is kept for 7 days.",
        )
    return dict(record)


async def read_all_records(store: Store) -> list[BatchRecord]:
    """Return the record of every batch, oldest first."""
    stored: dict[bytes, bytes] = {}
    async for page in store.scan("HSCAN", "batches", count=checks.CHUNK_COUNT, match="#*"):
        stored.update(page)
    return sorted(filter(None, map(parse, stored.values())), key=lambda each: int(each["number"]))


async def change(
    store: Store, action: Literal["close", "freeze", "abandon"], record: BatchRecord
) -> BatchRecord | None:
    """Run an action of lua/batch.lua. Returns the new record, or None if the batch is gone."""
    return parse(await store.write_durably("batch", action, record["name"], record["opened_at"]))


async def forward_completions(store: Store) -> None:
    """Forward the outbox, after an operation that may have completed a batch.

    An error is ignored, because that operation has succeeded. The completion stays in the outbox,
    where it is a finding until a worker or a drain has forwarded it.
    """
    from qctl.storage import outbox

    with suppress(QctlError):
        has_batches = await store.run_command("HLEN", store.keys.part("batches"))
        if has_batches and await store.run_command("HGET", store.keys.part("outbox"), "last"):
            await outbox.forward(store)
