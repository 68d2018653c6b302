"""Claims messages."""

import os
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import Refused, keeping
from qctl.format import checks, envelope
from qctl.format.envelope import Envelope
from qctl.models import Claim, Duration, moment
from qctl.storage import process_names
from qctl.storage.wait_for_pending import wait

_REPEAT = (
    "A message may now be claimed by nobody. It comes back when its lease has expired and is "
    "reclaimed (without a lease: qctl reclaim --older-than). Claiming again is safe."
)
LIMITS = (b"rate", b"max-running", b"maxmemory")  # as a claim stops with them
LONGEST_LIMITED = 1.0  # seconds of sleep, after which a limit may have been changed


@dataclass(frozen=True, slots=True)
class Batch:
    """What one script claimed, how many entries it quarantined, and if it met a pause or limit."""

    claims: list[Claim]
    quarantined: int
    paused: bool
    limited_by: str | None = None


class Taken(NamedTuple):
    """What one script took. lua/claim.lua says what each field means.

    A message is a receipt, an attempt and an envelope. Lua is the more lenient reader: `unreadable`
    has the receipt and the fault of each that it claimed, and that still has to be set aside.
    """

    stop: bytes
    messages: list[tuple[str, int, Envelope]]
    deadline: int
    quarantined: int
    due_in: int
    outstanding: int
    unreadable: list[tuple[bytes, bytes]]
    tracked: Sequence[bytes]
    waits: Sequence[int]


def read(reply: list[Any]) -> Taken:
    stop, flat, deadline, quarantined, due_in, outstanding = reply[:6]
    messages, unreadable, fields = [], [], iter(flat)
    for receipt in fields:
        try:
            messages.append((receipt.decode(), next(fields), envelope.parse(next(fields))))
        except envelope.Unreadable as problem:
            unreadable.append((receipt, checks.reason(f"unreadable: {problem}")))
            quarantined += 1
    waits, tracked = reply[6] if flat else (), reply[7] if len(reply) > 7 else ()
    taken = stop, messages, deadline, quarantined, due_in, outstanding, unreadable, tracked, waits
    return tuple.__new__(Taken, taken)  # quicker than its own constructor


async def set_aside_unreadable(store: Store, taken: Taken) -> None:
    for receipt, reason in taken.unreadable:
        await store.write("quarantine", reason, 1, "", 0, "claimed", receipt, "")


def refuse_igbinary(taken: Taken) -> None:
    if taken.stop == b"igbinary" and not (taken.messages or taken.quarantined):
        raise Refused(
            "the next message is in PHP's igbinary format, which qctl cannot read",
            "It stays in place. Let a PHP worker take it, or use the JSON codec there.",
        )


class Claimer:
    """Claims from one queue, for one owner, under one lease, one script at a time."""

    def __init__(self, store: Store, lease: Duration | None, owner: str | None) -> None:
        self.store = store
        length = 0 if lease is None else checks.offset("lease", lease, zero=False)
        self._lease = b"%d" % length
        named = owner is not None and checks.label("owner", owner, checks.NAME_BYTES)
        self._owner = named or process_names.owner()
        self._calls = int.from_bytes(os.urandom(4))

    def arguments(self, count: int, holding: bool) -> list[Argument]:
        """Those of lua/claim.lua. The nonce keeps apart the receipts of one microsecond."""
        self._calls = (self._calls + 1) & 0xFFFFFFFF
        return [count, self._lease, self._owner, b"%08x" % self._calls, b"1" if holding else b"0"]

    async def batches(self, count: int, seconds: float) -> AsyncIterator[Batch]:
        """Claim up to `count`, a script at a time. It waits only while it has nothing."""
        store, give_up, held = self.store, time.monotonic() + seconds, 0
        while held < count:
            arguments = self.arguments(min(count - held, checks.BATCH_COUNT), held > 0)
            taken = read(await store.write("claim", *arguments, repeat=_REPEAT))
            claims = self._claims(taken)
            if taken.unreadable:
                with keeping(claims):
                    await set_aside_unreadable(store, taken)
            if not held:
                refuse_igbinary(taken)
            limit = taken.stop.decode() if taken.stop in LIMITS else None
            yield Batch(claims, taken.quarantined, taken.stop == b"paused", limit)
            held += len(claims)
            if held and taken.stop not in (b"bound", b"enough"):
                return
            if limit or taken.stop in (b"empty", b"absent", b"paused"):
                if (left := give_up - time.monotonic()) <= 0:
                    return
                if limit:
                    await store.transport.sleep(min(left, taken.due_in / 1000, LONGEST_LIMITED))
                    continue
                is_due_sooner = 0 < taken.due_in / 1000 < left
                await wait(store, taken.due_in / 1000 if is_due_sooner else left)

    def _claims(self, taken: Taken) -> list[Claim]:
        name, until = self.store.name, moment(taken.deadline)
        return [
            Claim(name, id, receipt, attempt, moment(timestamp * 1000), until, encoding, data, key)
            for receipt, attempt, (id, timestamp, _, encoding, data, key) in taken.messages
        ]
