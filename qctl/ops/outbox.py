"""Delivers what a queue's outbox holds. Any step may be the last, and anyone may take it up."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from qctl.connection.durability import Durability
from qctl.connection.links import Command
from qctl.connection.store import Store, text
from qctl.connection.transport import Call
from qctl.errors import QctlError, Unavailable, keeping
from qctl.format import checks

# Hears the queue of each delivery, and how many of its messages were quarantined as conflicts.
OnHandedOn = Callable[[str, int], object]


class Relayed(NamedTuple):
    """How many messages were delivered."""

    moved: int = 0
    handed_on: int = 0


class _Batch(NamedTuple):
    token: bytes
    messages: int
    size: int
    replicas: int
    fsync: int


async def relay(
    store: Store, to: str | None = None, on_handed_on: OnHandedOn | None = None
) -> Relayed:
    """For all queues, or for one. The result is also an error's `partial`.

    Each queue gets its batches in order, and one that fails holds up no other.
    """
    done, errors = Relayed(), dict[str, QctlError]()
    for name, batches in (await _batches(store)).items():
        try:
            for group in _groups(batches) if to in (None, name) else ():
                moved, handed_on, quarantined = await _deliver(store, group, name)
                done = Relayed(done.moved + moved, done.handed_on + handed_on)
                if handed_on and on_handed_on:
                    on_handed_on(name, quarantined)
        except QctlError as error:
            errors[name] = error
    for name, failure in errors.items():
        failure.cause = f"cannot deliver from {store.name} to {name}: {failure.cause}"
        failure.hint = f"The messages are safe in {store.name}, and a worker or a drain goes on."
        with keeping(done):
            raise failure
    return done


async def probe(store: Store, feature: str = "", needs_room: bool = False) -> bool:
    """Raise whatever would keep a batch from leaving or arriving. Returns if the queue exists."""
    return bool(await store.read("outbox.probe", int(needs_room), feature))


async def has_room(store: Store) -> bool:
    """False while this queue's server is at maxmemory."""
    return bool(await store.read("outbox.room"))


async def _batches(store: Store) -> dict[str, list[_Batch]]:
    """By queue. Later ones are left out, since a scan may meet one and miss the one before."""
    key, heads = store.keys.part("outbox"), dict[bytes, bytes]()
    last = await store.ask("HGET", key, "last")
    cursor, options = None if last else b"0", ("MATCH", "*[0-9]", "COUNT", checks.BATCH_COUNT)
    while cursor != b"0":
        cursor, flat = await store.ask("HSCAN", key, cursor or 0, *options)
        heads |= zip(flat[::2], flat[1::2], strict=True)
    found = defaultdict(list)
    for token, head in sorted(heads.items()):
        *numbers, name = head.split(b"\t", 4)
        if token[: len(last)] <= last and sum(map(bytes.isdigit, numbers)) == 4:
            found[text(name)].append(_Batch(token, *map(int, numbers)))
    return found


def _groups(batches: list[_Batch]) -> Iterator[list[_Batch]]:
    """As many as one script takes."""
    first = messages = size = 0
    for at, batch in enumerate(batches):
        messages, size = messages + batch.messages, size + batch.size
        if at > first and (messages > checks.BATCH_COUNT or size > checks.BATCH_BYTES):
            yield batches[first:at]
            first, messages, size = at, batch.messages, batch.size
    yield batches[first:]


async def _deliver(store: Store, group: list[_Batch], name: str) -> tuple[int, int, int]:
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
    counts = await target.write_durably("outbox.arrive", read_at, *names, *flat)
    if counts is None:
        raise Unavailable("this delivery stalled for too long to tell if another has made it")
    vanished = await source.write_durably("outbox.depart", name if counts[1] else "", *found)
    with suppress(QctlError):  # a marker that stays costs a few bytes
        now = await target.now()
        scored = (each for token in found for each in (now, token))
        await target.ask("ZADD", target.keys.part("arrived"), "XX", *scored)
    if vanished:
        with suppress(QctlError):  # the next delivery tries again
            await source.write(
                "outbox.resolve", vanished, await undelivered(source, text(vanished))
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
