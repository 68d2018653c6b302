"""Claims messages, and waits for them."""

import os
import socket
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from qctl.connection.store import Store
from qctl.errors import Refused, keeping
from qctl.format import checks, envelope
from qctl.models import STATUSES, Claim, Duration, Status, moment

# A wait looks again this often: only a message that is pending ends it sooner.
_LONGEST_BLOCK = 0.5
_POLL = 0.1
_REPEAT = (
    "A message may now be claimed by nobody. It comes back when its lease has expired and is "
    "reclaimed (without a lease: qctl reclaim --older-than). Claiming again is safe."
)


@dataclass(frozen=True, slots=True)
class Batch:
    """What one script claimed, how many entries it quarantined, and if it met a pause."""

    claims: list[Claim]
    quarantined: int
    paused: bool


class Taken(NamedTuple):
    """What one script took. lua/claim.lua says what each field means."""

    claims: list[Claim]
    stop: bytes
    quarantined: int
    due_in: int
    outstanding: int

    @property
    def more(self) -> bool:
        """Whether asking again at once may bring more."""
        return self.stop in (b"bound", b"enough") or (self.stop == b"alone" and not self.claims)


class Claimer:
    """Claims from one queue, for one owner, under one lease, in one thread."""

    def __init__(self, store: Store, lease: Duration | None, owner: str | None) -> None:
        self._store = store
        self._lease = 0 if lease is None else checks.milliseconds("lease", lease, zero=False)
        owner = f"{socket.gethostname()}:{os.getpid()}" if owner is None else owner
        self._owner = checks.label("owner", owner, checks.NAME_BYTES)
        self._calls = int.from_bytes(os.urandom(4))

    async def take(self, count: int, holding: bool = False) -> Taken:
        arguments = (count, self._lease, self._owner, self._nonce(), int(holding))
        taken = await self._read(await self._store.write("claim", *arguments, repeat=_REPEAT))
        if taken.stop == b"igbinary" and not (taken.claims or taken.quarantined or holding):
            raise Refused(
                "the next message is in PHP's igbinary format, which qctl cannot read",
                "It stays in place. Let a PHP worker take it, or use the JSON codec there.",
            )
        return taken

    async def ack_and_take(self, receipt: str) -> tuple[Status, Taken]:
        arguments = (receipt, self._lease, self._owner, self._nonce())
        status, reply = await self._store.write("ack_claim", *arguments, repeat=_REPEAT)
        return STATUSES[status], await self._read(reply)

    def _nonce(self) -> bytes:
        """Keeps receipts apart that are issued in the same microsecond."""
        self._calls = (self._calls + 1) & 0xFFFFFFFF
        return b"%08x" % self._calls

    async def _read(self, reply: list[Any]) -> Taken:
        stop, flat, deadline, quarantined, due_in, outstanding = reply
        name, until, claims = self._store.name, moment(deadline), []
        fields = iter(flat)
        unreadable = {}
        for receipt, attempt, data in zip(fields, fields, fields, strict=True):
            try:
                id, timestamp, _, encoding, payload = envelope.parse(data)
            except envelope.Unreadable as problem:  # Lua is the more lenient reader
                unreadable[receipt] = checks.reason(f"unreadable: {problem}")
                continue
            published = moment(timestamp * 1000)
            claims.append(
                Claim(name, id, receipt.decode(), attempt, published, until, encoding, payload)
            )
        if unreadable:
            with keeping(claims):
                for receipt, reason in unreadable.items():
                    await self._store.write("quarantine", "claimed", receipt, reason, 1)
        return Taken(claims, stop, quarantined + len(unreadable), due_in, outstanding)

    async def wait(self, last: Taken, most: float = _LONGEST_BLOCK) -> None:
        """Return when a claim may succeed, or after a short while. Takes nothing."""
        seconds = min(most, _LONGEST_BLOCK, last.due_in / 1000 if last.due_in >= 0 else most)
        # Redis ends a blocked command up to 0.1 s late, and a paused queue would not block at all.
        if last.stop != b"paused" and seconds > _POLL:
            keys = self._store.keys
            block = f"{seconds - _POLL + 0.002:.3f}"
            command = ("BLMOVE", keys.pending, keys.pending, "RIGHT", "RIGHT", block)
            try:
                await self._store.ask(*command, blocks=seconds)
            except Refused:  # at maxmemory; anything worse shows at the next claim
                pass
            else:
                return
        await self._store.transport.sleep(
            min(most, 2 * _POLL) if last.stop == b"paused" else min(seconds, _POLL)
        )

    async def batches(self, count: int, wait: float) -> AsyncIterator[Batch]:
        """Claim up to `count`, a script at a time. It waits only while it has nothing."""
        give_up = time.monotonic() + wait
        held = 0
        while held < count:
            taken = await self.take(min(count - held, checks.BATCH_COUNT), holding=held > 0)
            yield Batch(taken.claims, taken.quarantined, taken.stop == b"paused")
            held += len(taken.claims)
            if held and taken.stop in (b"alone", b"igbinary"):
                return
            if not taken.more and taken.stop != b"igbinary":
                if held or time.monotonic() >= give_up:
                    return
                await self.wait(taken, max(0, give_up - time.monotonic()))
