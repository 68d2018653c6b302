"""Forwards the transfers in a queue's outbox to their target queues.

The problem: `move` and a hand-on (`--then`) take messages from a source queue to a target queue.
The two queues may be on different shards, so no single script can change both. A crash at any point
must neither lose a message nor duplicate one.

The approach has four steps. This module runs steps 2 to 4, with the scripts in lua/outbox/:

1. On the source, one script removes the messages, or acks the claim, and adds a transfer with a
   unique token to the source's outbox. That script is lua/remove.lua for a move, and lua/ack.lua or
   lua/dispatch.lua for a hand-on.
2. The forwarder lists the transfers for one target with list_transfers.lua, oldest first, and reads
   their messages with HMGET. On the target, receive.lua adds the messages, and records each token
   in the sorted set `arrived`. It ignores a transfer whose token is there already.
3. On the source, remove_delivered.lua deletes the transfers from the outbox.
4. On the target, confirm_removed.lua notes that the tokens may expire.

Steps 2 to 4 are safe to repeat. If the process dies, any worker, `reclaim` or `drain` of the source
starts again at step 2. If the transfer's creator asked for replicas or an fsync, the HMGET,
receive.lua and remove_delivered.lua each wait for that, so that a failover cannot undo a step after
the next one has run.

Two more scripts repair the loss of a Redis key. add_routes.lua rebuilds `routes`, which
list_transfers.lua reads. resolve_missing.lua counts the messages that were lost with the outbox.
"""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from qctl.connection.durability import Durability
from qctl.connection.links import Command
from qctl.connection.store import Store, decode_text, pairs_of
from qctl.connection.transport import Call
from qctl.errors import QctlError, Unavailable, attach_partial
from qctl.format import checks
from qctl.format.receipts import MILLISECOND_DIGITS

# Called after handed-on messages have arrived. The arguments are the target queue, and how many of
# the messages were quarantined there because their ids conflict.
OnHandedOn = Callable[[str, int], object]

_MAX_MESSAGES_PER_SCRIPT = 250  # unless a single transfer has more
_HEADER_NUMBERS = (
    4  # a transfer's header is COUNT, BYTES, REPLICAS, FSYNC and QUEUE, joined by tabs
)


class Forwarded(NamedTuple):
    """How many messages were forwarded, from moves and from hand-ons."""

    moved: int = 0
    handed_on: int = 0


class OutboxTransfer(NamedTuple):
    """The token and the header of a transfer. lua/lib/transfer/outbox.lua describes them."""

    token: bytes
    message_count: int
    size: int  # in bytes
    replicas: int
    fsync: int
    to: str


async def forward(
    store: Store, to: str | None = None, on_handed_on: OnHandedOn | None = None
) -> Forwarded:
    """Forward the outbox's transfers to one target queue, or by default to all their targets.

    Each target gets its transfers in order. A target that fails does not stop the others. The first
    error is raised at the end, with the counts in its `partial`.
    """
    forwarded = Forwarded()
    errors: list[QctlError] = []
    for name in [to] if to else await _reachable_first(store, await targets(store)):
        try:
            async for group in _transfer_groups(store, name):
                moved, handed_on, conflicts = await _forward_group(store, group, name)
                forwarded = Forwarded(forwarded.moved + moved, forwarded.handed_on + handed_on)
                if handed_on and on_handed_on:
                    on_handed_on(name, conflicts)
        except QctlError as error:
            errors.append(_explain_failure(store, name, error))
    if errors:
        with attach_partial(forwarded):
            raise errors[0]
    return forwarded


async def check_targets(store: Store) -> None:
    """Raise the error that `forward` would raise for an unusable target. This changes nothing."""
    for name in {transfer.to for transfer in await all_transfers(store)}:
        try:
            await check_access(Store(store.transport, name))
        except QctlError as error:
            raise _explain_failure(store, name, error) from None


def _explain_failure(store: Store, target_name: str, error: QctlError) -> QctlError:
    error.cause = f"cannot deliver from {store.name} to {target_name}: {error.cause}"
    error.hint = f"The messages are safe in {store.name}. A worker or a drain will forward them."
    return error


async def check_access(store: Store, needs_room: bool = False) -> bool:
    """Raise if this queue could not send or receive a transfer. Returns whether the queue exists.

    With `needs_room`, also raise if the queue's server is at maxmemory.
    """
    return bool(await store.read("outbox.check_access", int(needs_room)))


async def has_room(store: Store) -> bool:
    """False while this queue's server is at maxmemory."""
    return bool(await store.read("outbox.has_room"))


async def targets(store: Store) -> list[str]:
    """The names of the queues that the outbox has transfers for."""
    _, names = await _list_transfers(store)
    return list(map(decode_text, names))


async def all_transfers(store: Store) -> list[OutboxTransfer]:
    """The outbox's transfers for all targets, oldest first.

    Transfers that are added during the scan are left out. The scan could find one of those and miss
    an earlier one, which would break the order.
    """
    last_number = await store.run_command("HGET", store.keys.part("outbox"), "last")
    if not last_number:
        return []
    headers: dict[bytes, bytes] = {}
    # Of the hash's fields, only the tokens end with a digit.
    async for page in store.scan("HSCAN", "outbox", count=checks.CHUNK_COUNT, match="*[0-9]"):
        headers.update(page)
    return [
        transfer
        for token, header in sorted(headers.items())
        if token[: len(last_number)] <= last_number and (transfer := _parse_transfer(token, header))
    ]


def _parse_transfer(token: bytes, header: bytes) -> OutboxTransfer | None:
    """Returns None if the header is empty or damaged."""
    *numbers, target_name = header.split(b"\t", _HEADER_NUMBERS)
    if len(numbers) != _HEADER_NUMBERS or not all(map(bytes.isdigit, numbers)):
        return None
    message_count, size, replicas, fsync = map(int, numbers)
    return OutboxTransfer(token, message_count, size, replicas, fsync, decode_text(target_name))


async def _list_transfers(
    store: Store, target_name: str = "", after_token: bytes = b""
) -> tuple[bytes, list[bytes]]:
    """Runs list_transfers.lua. Rebuilds `routes` first if a transfer is missing from it.

    Returns the number with which the outbox's newest token begins, and a list. That list has tokens
    and headers in turn or, without a `target_name`, the names of the targets.
    """
    arguments = target_name, after_token
    has_all_routes, last_number, listed = await store.read("outbox.list_transfers", *arguments)
    if not has_all_routes:
        tokens = [transfer.token for transfer in await all_transfers(store)]
        # Add the oldest first, so that no other process finds a transfer and misses an earlier one.
        for start in range(0, len(tokens), checks.CHUNK_COUNT):
            await store.write("outbox.add_routes", *tokens[start : start + checks.CHUNK_COUNT])
        _, last_number, listed = await store.read("outbox.list_transfers", *arguments)
    return last_number, listed


async def _reachable_first(store: Store, names: list[str]) -> list[str]:
    """Put unreachable targets last, so that waiting for them delays no other target."""
    if len(names) <= 1:
        return names
    reachable: list[str] = []
    unreachable: list[str] = []
    for name in names:
        try:
            await Store(store.transport.fail_fast(), name).now_ms()
        except QctlError:
            unreachable.append(name)
        else:
            reachable.append(name)
    return reachable + unreachable


async def _transfer_groups(store: Store, target_name: str) -> AsyncIterator[list[OutboxTransfer]]:
    """Yield a target's transfers in order, in groups that fit one script.

    It lists no further page once it has reached the transfer that was the newest at the start. So
    the forwarding ends even while more transfers are added.
    """
    last_number, listed = await _list_transfers(store, target_name)
    while listed:
        page = pairs_of(listed)
        # A route without a header is left over from an outbox whose Redis key was lost.
        if stale := [token for token, header in page if not header]:
            await store.write("outbox.remove_delivered", target_name, 0, *stale)
        transfers = [
            transfer for token, header in page if (transfer := _parse_transfer(token, header))
        ]
        for group in _group_by_size(transfers):
            yield group
        last_token, _ = page[-1]
        if len(page) < checks.CHUNK_COUNT or last_token[: len(last_number)] >= last_number:
            return
        _, listed = await _list_transfers(store, target_name, after_token=last_token)


def _group_by_size(transfers: list[OutboxTransfer]) -> Iterator[list[OutboxTransfer]]:
    group: list[OutboxTransfer] = []
    message_count = size = 0
    for transfer in transfers:
        has_too_many = message_count + transfer.message_count > _MAX_MESSAGES_PER_SCRIPT
        if group and (has_too_many or size + transfer.size > checks.CHUNK_BYTES):
            yield group
            group = []
            message_count = size = 0
        group.append(transfer)
        message_count += transfer.message_count
        size += transfer.size
    if group:
        yield group


async def _forward_group(
    store: Store, group: list[OutboxTransfer], target_name: str
) -> tuple[int, int, int]:
    """Steps 2 to 5. Returns the numbers of moved, of handed-on, and of conflicting messages."""
    replicas = max(transfer.replicas for transfer in group)
    fsync = any(transfer.fsync for transfer in group)
    transport = store.transport.with_durability(Durability(replicas, fsync))
    source = Store(transport, store.name)
    target = Store(transport, target_name)

    # The target forgets old tokens. If the target has forgotten any since this time, it refuses
    # these transfers, because another process may have forwarded them while this process stalled.
    read_at_ms = await target.now_ms()
    messages_by_token = await _read_messages(source, group)
    if not messages_by_token:
        return 0, 0, 0
    counts = await target.write_durably(
        "outbox.receive",
        read_at_ms,
        source.name,
        json.dumps(target_name, ensure_ascii=False),
        *chain.from_iterable(messages_by_token.items()),
    )
    if counts is None:
        raise Unavailable(
            "this delivery stalled for too long to tell whether another process has made it"
        )
    moved, handed_on, conflicts = counts

    tokens = list(messages_by_token)
    missing_transfer = await source.write_durably(
        "outbox.remove_delivered", target_name, int(handed_on > 0), *tokens
    )
    with suppress(QctlError):  # a token that never expires costs only a few bytes
        await target.write("outbox.confirm_removed", *tokens)
    if missing_transfer:
        with suppress(QctlError):  # the next forwarding tries again
            lost_count = await count_lost_messages(source, decode_text(missing_transfer))
            await source.write("outbox.resolve_missing", missing_transfer, lost_count)
    return moved, handed_on, conflicts


async def _read_messages(source: Store, group: list[OutboxTransfer]) -> dict[bytes, bytes]:
    """Returns each transfer in MessagePack, unless another process has just forwarded it.

    Although this is a read, it waits for durability. If a failover undid the creation of a transfer
    that was already forwarded, the transfer's messages would be in both queues.
    """
    fields = [transfer.token + b":messages" for transfer in group]
    command: Command = ("HMGET", source.keys.part("outbox"), *fields)
    stored = await source.run(
        Call(command, source.keys.slot, durability_key=source.keys.part("meta"))
    )
    return {
        transfer.token: packed for transfer, packed in zip(group, stored, strict=True) if packed
    }


async def count_lost_messages(store: Store, missing_transfer: str) -> int:
    """How many messages were lost with a transfer that is missing from the outbox.

    `missing_transfer` is the transfer's TOKEN, COUNT and QUEUE from `meta`, joined by tabs. The
    result is 0 if the target has received the transfer, or no longer remembers tokens of that age.
    """
    token, count, target_name = [*missing_transfer.split("\t"), "", ""][:3]  # it may be damaged
    target = Store(store.transport.fail_fast(), target_name)
    if not count.isdecimal() or await target.run_command(
        "ZSCORE", target.keys.part("arrived"), token
    ):
        return 0
    forgotten_until_ms = await target.run_command("HGET", target.keys.part("meta"), "arrived_until")
    if forgotten_until_ms and decode_text(forgotten_until_ms) >= token[:MILLISECOND_DIGITS]:
        return 0
    return int(count)
