"""Delivers what a queue's outbox holds. Any step may be the last, and anyone may take it up."""

import json
from contextlib import suppress

from qctl.connection.durability import Durability
from qctl.connection.store import Store, text
from qctl.connection.transport import Call
from qctl.errors import QctlError, Unavailable, keeping
from qctl.format import checks


async def relay(store: Store) -> int:
    """Returns how many messages it delivered, which is also an error's `partial`.

    Each queue gets its batches in order, and one that fails holds up no other.
    """
    delivered, errors = 0, dict[str, QctlError]()
    for token, head in await _batches(store):
        _, replicas, fsync, name = text(head).split("\t", 3)
        source = Store(
            store.transport.at_least(Durability(int(replicas), fsync == "1")), store.name
        )
        try:
            delivered += 0 if name in errors else await _deliver(source, token, name)
        except QctlError as error:
            errors[name] = error
    for name, failure in errors.items():
        failure.cause = f"cannot finish a move from {store.name} to {name}: {failure.cause}"
        failure.hint = f"The messages are safe in {store.name}, and a worker or a drain goes on."
        with keeping(delivered):
            raise failure
    return delivered


async def probe(target: Store) -> None:
    """Raise whatever would keep a batch from arriving now, or if that server is full."""
    await target.read("outbox.probe")


async def _batches(store: Store) -> list[tuple[bytes, bytes]]:
    heads: dict[bytes, bytes] = {}
    cursor, options = None, ("MATCH", "*[0-9]", "COUNT", checks.BATCH_COUNT)
    while cursor != b"0":
        cursor, flat = await store.ask("HSCAN", store.keys.part("outbox"), cursor or 0, *options)
        heads |= zip(flat[::2], flat[1::2], strict=True)
    return sorted((token, head) for token, head in heads.items() if head.count(b"\t") > 2)


async def _deliver(store: Store, token: bytes, name: str) -> int:
    target = Store(store.transport, name)
    read_at = await target.now()
    # Only a batch that a failover cannot take back may go, or its messages would be in both queues.
    command = ("HGET", store.keys.part("outbox"), token + b":messages")
    batch = await store.run(Call(command, store.keys.slot, confirm=store.keys.part("meta")))
    if batch is None:
        return 0
    names = store.name, json.dumps(name, ensure_ascii=False)
    count: int | None = await target.write_durably("outbox.arrive", token, read_at, *names, batch)
    if count is None:
        raise Unavailable("this move stalled for over a week")
    await store.write_durably("outbox.depart", token)
    with suppress(QctlError):  # a marker that stays costs a few bytes
        await target.ask("ZADD", target.keys.part("arrived"), "XX", await target.now(), token)
    return count
