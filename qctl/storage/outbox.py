"""Delivers what a queue's outbox holds. Any step may be the last, and anyone may take it up."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple

from qctl.connection.durability import Durability
from qctl.connection.links import Command
from qctl.connection.store import Store, text
from qctl.connection.transport import Call
from qctl.errors import QctlError, Unavailable, keeping
from qctl.format import checks

# Hears the queue of each delivery, and how many of its messages were quarantined as conflicts.
OnHandedOn = Callable[[str, int], object]

_MESSAGES_A_SCRIPT = 250  # unless a single batch has more


class Relayed(NamedTuple):
    """How many messages were delivered."""

    moved: int = 0
    handed_on: int = 0


class Batch(NamedTuple):
    token: bytes
    messages: int
    size: int
    replicas: int
    fsync: int
    to: str


async def relay(
    store: Store, to: str | None = None, on_handed_on: OnHandedOn | None = None
) -> Relayed:
    """For all queues, or for one. The result is also an error's `partial`.

    Each queue gets its batches in order. A queue that is down has its turn last, so it holds up
    no other.
    """
    done, errors = Relayed(), dict[str, QctlError]()
    for name in [to] if to else await _reachable_first(store, await targets(store)):
        try:
            async for group in _groups(store, name):
                moved, handed_on, quarantined = await _deliver(store, group, name)
                done = Relayed(done.moved + moved, done.handed_on + handed_on)
                if handed_on and on_handed_on:
                    on_handed_on(name, quarantined)
        except QctlError as error:
            errors[name] = error
    for name, failure in errors.items():
        with keeping(done):
            raise _undeliverable(store, name, failure)
    return done


async def check_deliverable(store: Store) -> None:
    """Raise what a `relay` would, and change nothing."""
    for name in {batch.to for batch in await all_batches(store)}:
        try:
            await probe(Store(store.transport, name))
        except QctlError as error:
            raise _undeliverable(store, name, error) from None


def _undeliverable(store: Store, name: str, failure: QctlError) -> QctlError:
    failure.cause = f"cannot deliver from {store.name} to {name}: {failure.cause}"
    failure.hint = f"The messages are safe in {store.name}, and a worker or a drain goes on."
    return failure


async def probe(store: Store, needs_room: bool = False) -> bool:
    """Raise whatever would keep a batch from leaving or arriving. Returns if the queue exists."""
    return bool(await store.read("outbox.check_access", int(needs_room)))


async def has_room(store: Store) -> bool:
    """False while this queue's server is at maxmemory."""
    return bool(await store.read("outbox.has_room"))


async def all_batches(store: Store) -> list[Batch]:
    """In order. Later ones are left out, since a scan may meet one and miss the one before."""
    key, heads = store.keys.part("outbox"), dict[bytes, bytes]()
    last = await store.ask("HGET", key, "last")
    cursor, options = None if last else b"0", ("MATCH", "*[0-9]", "COUNT", checks.BATCH_COUNT)
    while cursor != b"0":
        cursor, flat = await store.ask("HSCAN", key, cursor or 0, *options)
        heads |= zip(flat[::2], flat[1::2], strict=True)
    found = (_batch(*pair) for pair in sorted(heads.items()) if pair[0][: len(last)] <= last)
    return [batch for batch in found if batch]


def _batch(token: bytes, head: bytes) -> Batch | None:
    *numbers, name = head.split(b"\t", 4)
    if sum(map(bytes.isdigit, numbers)) != 4:
        return None
    messages, size, replicas, fsync = map(int, numbers)
    return Batch(token, messages, size, replicas, fsync, text(name))


async def _next(store: Store, to: str = "", after: bytes = b"") -> tuple[bytes, list[bytes]]:
    is_routed, last, found = await store.read("outbox.list_batches", to, after)
    if not is_routed:
        tokens = [batch.token for batch in await all_batches(store)]
        # The earliest first, so that no other sender finds a batch and misses the one before.
        for first in range(0, len(tokens), checks.BATCH_COUNT):
            await store.write("outbox.add_routes", *tokens[first : first + checks.BATCH_COUNT])
        _, last, found = await store.read("outbox.list_batches", to, after)
    return last, found


async def targets(store: Store) -> list[str]:
    """The queues that the outbox has batches for."""
    return list(map(text, (await _next(store))[1]))


async def _reachable_first(store: Store, names: list[str]) -> list[str]:
    down: list[str] = []
    for name in names if len(names) > 1 else ():
        try:
            await Store(store.transport.impatient(), name).now()
        except QctlError:
            down.append(name)
    return [name for name in names if name not in down] + down


async def _groups(store: Store, to: str) -> AsyncIterator[list[Batch]]:
    """As many batches as one script takes, up to the latest that the outbox has at the start."""
    last, flat = await _next(store, to)
    while flat:
        group, messages, size = list[Batch](), 0, 0
        heads = dict(zip(flat[::2], flat[1::2], strict=True))
        if lost := [token for token, head in heads.items() if not head]:  # with the outbox's key
            await store.write("outbox.remove_delivered", to, 0, *lost)
        for batch in filter(None, starmap(_batch, heads.items())):
            messages, size = messages + batch.messages, size + batch.size
            if group and (messages > _MESSAGES_A_SCRIPT or size > checks.BATCH_BYTES):
                yield group
                group, messages, size = [], batch.messages, batch.size
            group.append(batch)
        if group:
            yield group
        has_more = len(heads) == checks.BATCH_COUNT and flat[-2][: len(last)] < last
        flat = (await _next(store, to, flat[-2]))[1] if has_more else []


async def _deliver(store: Store, group: list[Batch], name: str) -> tuple[int, int, int]:
    asked = Durability(max(b.replicas for b in group), any(b.fsync for b in group))
    transport = store.transport.at_least(asked)
    source, target = Store(transport, store.name), Store(transport, name)
    read_at = await target.now()
    # Only a batch that a failover cannot take back may go, or its messages would be in both queues.
    fields = [batch.token + b":messages" for batch in group]
    command: Command = ("HMGET", source.keys.part("outbox"), *fields)
    stored = await source.run(Call(command, source.keys.slot, confirm=source.keys.part("meta")))
    found = {batch.token: packed for batch, packed in zip(group, stored, strict=True) if packed}
    if not found:
        return 0, 0, 0
    names = source.name, json.dumps(name, ensure_ascii=False)
    flat = (each for pair in found.items() for each in pair)
    counts = await target.write_durably("outbox.receive", read_at, *names, *flat)
    if counts is None:
        raise Unavailable("this delivery stalled for too long to tell if another has made it")
    vanished = await source.write_durably(
        "outbox.remove_delivered", name, int(counts[1] > 0), *found
    )
    with suppress(QctlError):  # a marker that stays costs a few bytes
        await target.write("outbox.confirm_removed", *found)
    if vanished:
        with suppress(QctlError):  # the next delivery tries again
            await source.write(
                "outbox.resolve_missing", vanished, await undelivered(source, text(vanished))
            )
    return counts[0], counts[1], counts[2]


async def undelivered(store: Store, vanished: str) -> int:
    """How many messages of a batch that has vanished from the outbox never reached their queue."""
    token, count, name = [*vanished.split("\t"), "", ""][:3]
    target = Store(store.transport.impatient(), name)
    if not count.isdecimal() or await target.ask("ZSCORE", target.keys.part("arrived"), token):
        return 0
    forgotten_until = await target.ask("HGET", target.keys.part("meta"), "arrived_until")
    return 0 if forgotten_until and text(forgotten_until) >= token[:13] else int(count)
