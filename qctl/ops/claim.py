"""Claims messages."""

import os
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import Refused, attach_partial
from qctl.format import checks, envelope
from qctl.format.envelope import Envelope
from qctl.models import Claim, Duration, datetime_from_ms
from qctl.storage import process_names, wait_for_pending

_LOST_REPLY_HINT = (
    "A message may now be claimed by nobody. It comes back when its lease has expired and is "
    "reclaimed (without a lease: qctl reclaim --older-than). Claiming again is safe."
)

# The header of lua/claim.lua lists every reason for which the script stops claiming.
LIMIT_STOP_REASONS = (b"rate", b"max-running", b"maxmemory")
_NOTHING_TO_CLAIM_STOP_REASONS = (b"empty", b"absent", b"paused")
_CALL_AGAIN_STOP_REASONS = (b"bound", b"enough")

# The longest sleep before a limited claim is tried again, since an operator may change the limit.
MAX_LIMITED_SLEEP_SECONDS = 1.0

# The positions of the two fields that a reply of lua/claim.lua may lack.
_WAITS_INDEX = 6
_TRACKED_INDEX = 7


@dataclass(frozen=True, slots=True)
class ClaimBatch:
    """The result of one run of the claim script."""

    claims: list[Claim]
    quarantined: int  # the number of entries that were quarantined instead of claimed
    paused: bool
    limited_by: str | None = None  # the limit that stopped the script, such as "rate"


class ClaimReply(NamedTuple):
    """The parsed reply of lua/claim.lua, whose header describes the values in full."""

    stop_reason: bytes
    messages: list[tuple[str, int, Envelope]]  # the receipt, attempt and envelope of each claim
    deadline_ms: int  # when the leases expire; 0 for claims without a lease
    quarantined: int  # includes `unreadable`
    due_in_ms: int  # until a delayed message is due or a limit may allow more; -1 for neither
    outstanding: int  # the number of unfinished messages in the queue; -1 if not counted
    # Lua accepts some envelopes that Python cannot parse. These are the receipts and reasons of
    # such claims, which the caller still has to pass to `quarantine_unreadable`.
    unreadable: list[tuple[bytes, bytes]]
    tracked_receipts: Sequence[bytes]
    wait_times: Sequence[int]  # how long the messages waited before this claim


async def claim(
    store: Store, *, lease: Duration | None, count: int, wait: Duration, owner: str | None
) -> list[Claim]:
    claims: list[Claim] = []
    try:
        async for batch in claim_batches(store, lease=lease, count=count, wait=wait, owner=owner):
            claims += batch.claims
    except BaseException as error:
        claims_of_failed_batch = getattr(error, "partial", None) or []
        with attach_partial(claims + claims_of_failed_batch):
            raise
    return claims


def claim_batches(
    store: Store, *, lease: Duration | None, count: int, wait: Duration, owner: str | None
) -> AsyncIterator[ClaimBatch]:
    """Not a generator, so that bad arguments raise at the call instead of at the first batch."""
    claimer = Claimer(store, lease, owner)
    return claimer.batches(checks.whole_number("count", count), checks.seconds("wait", wait))


def parse_claim_reply(reply: list[Any]) -> ClaimReply:
    stop_reason, claimed, deadline_ms, quarantined, due_in_ms, outstanding = reply[:_WAITS_INDEX]
    messages = []
    unreadable = []
    values = iter(claimed)  # a flat list, with three values for each message
    for receipt in values:
        attempt = next(values)
        stored_envelope = next(values)
        try:
            messages.append((receipt.decode(), attempt, envelope.parse(stored_envelope)))
        except envelope.UnreadableEnvelope as problem:
            unreadable.append((receipt, checks.encode_reason(f"unreadable: {problem}")))
            quarantined += 1
    fields = (
        stop_reason,
        messages,
        deadline_ms,
        quarantined,
        due_in_ms,
        outstanding,
        unreadable,
        reply[_TRACKED_INDEX] if len(reply) > _TRACKED_INDEX else (),
        reply[_WAITS_INDEX] if claimed else (),
    )
    # This runs for every job, and `tuple.__new__` is faster than the constructor.
    return tuple.__new__(ClaimReply, fields)


async def quarantine_unreadable(store: Store, reply: ClaimReply) -> None:
    """Quarantine the claimed messages whose envelopes Python could not parse."""
    is_unreadable = 1
    no_operator = ""
    is_by_id = 0
    for receipt, reason in reply.unreadable:
        location = ("claimed", receipt, "")
        await store.write("quarantine", reason, is_unreadable, no_operator, is_by_id, *location)


def raise_if_igbinary(reply: ClaimReply) -> None:
    """Raise `Refused` if the claim made no progress because the next message is PHP-only."""
    if reply.stop_reason == b"igbinary" and not (reply.messages or reply.quarantined):
        raise Refused(
            "the next message is in PHP's igbinary format, which qctl cannot read",
            "The message stays in the queue. Let a PHP worker take it, or use PHP's JSON codec.",
        )


class Claimer:
    """Claims messages from one queue, always for the same owner and with the same lease."""

    def __init__(self, store: Store, lease: Duration | None, owner: str | None) -> None:
        self.store = store
        lease_ms = (
            0 if lease is None else checks.relative_milliseconds("lease", lease, allow_zero=False)
        )
        self._lease_ms = b"%d" % lease_ms
        self._owner: Argument
        if owner is None:
            self._owner = process_names.owner_name()
        else:
            self._owner = checks.identifier("owner", owner, checks.MAX_NAME_BYTES)
        self._nonce = int.from_bytes(os.urandom(4))

    def script_arguments(self, count: int, has_other_claims: bool) -> list[Argument]:
        """Return the ARGV for one run of lua/claim.lua.

        Set `has_other_claims` if the caller already has a claim. The script then does not claim a
        last attempt that must run in isolation.
        """
        # The nonce keeps receipts unique when two scripts run in the same microsecond.
        self._nonce = (self._nonce + 1) & 0xFFFFFFFF
        nonce = b"%08x" % self._nonce
        return [count, self._lease_ms, self._owner, nonce, b"1" if has_other_claims else b"0"]

    async def batches(self, count: int, wait_seconds: float) -> AsyncIterator[ClaimBatch]:
        """Claim up to `count` messages, one batch per script. Waits only for the first message."""
        wait_until = time.monotonic() + wait_seconds
        claimed = 0
        while claimed < count:
            batch_size = min(count - claimed, checks.CHUNK_COUNT)
            arguments = self.script_arguments(batch_size, has_other_claims=claimed > 0)
            raw_reply = await self.store.write("claim", *arguments, repeat_hint=_LOST_REPLY_HINT)
            reply = parse_claim_reply(raw_reply)
            claims = self._build_claims(reply)
            if reply.unreadable:
                with attach_partial(claims):
                    await quarantine_unreadable(self.store, reply)
            if not claimed:
                raise_if_igbinary(reply)
            is_paused = reply.stop_reason == b"paused"
            limited_by = (
                reply.stop_reason.decode() if reply.stop_reason in LIMIT_STOP_REASONS else None
            )
            yield ClaimBatch(claims, reply.quarantined, is_paused, limited_by)

            claimed += len(claims)
            if claimed and reply.stop_reason not in _CALL_AGAIN_STOP_REASONS:
                return
            if limited_by or reply.stop_reason in _NOTHING_TO_CLAIM_STOP_REASONS:
                seconds_left = wait_until - time.monotonic()
                if seconds_left <= 0:
                    return
                await self._wait_until_claimable(reply, seconds_left)

    async def _wait_until_claimable(self, reply: ClaimReply, max_seconds: float) -> None:
        due_in_seconds = reply.due_in_ms / 1000
        if reply.stop_reason in LIMIT_STOP_REASONS:
            await self.store.transport.sleep(
                min(max_seconds, due_in_seconds, MAX_LIMITED_SLEEP_SECONDS)
            )
        elif 0 < due_in_seconds < max_seconds:
            await wait_for_pending.wait(self.store, due_in_seconds)
        else:
            await wait_for_pending.wait(self.store, max_seconds)

    def _build_claims(self, reply: ClaimReply) -> list[Claim]:
        queue = self.store.name
        lease_until = datetime_from_ms(reply.deadline_ms)
        return [
            envelope.to_claim(parsed, queue, receipt, attempt, lease_until)
            for receipt, attempt, parsed in reply.messages
        ]
