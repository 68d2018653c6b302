"""Deletes a queue, with all its keys."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from redis.crc import key_slot

from qctl.connection.links import Argument
from qctl.connection.scan import scan
from qctl.connection.store import Store
from qctl.connection.transport import Call
from qctl.errors import InvalidInput, QctlError, keeping
from qctl.format import checks, keys
from qctl.models import Progress
from qctl.ops.purge import Purge
from qctl.storage import backup as backups
from qctl.storage import outbox
from qctl.storage.filters import EVERYTHING
from qctl.storage.summary import summary


@dataclass(frozen=True, slots=True)
class Deleted:
    """A queue stays while messages are `remaining`: those came in after its backup had begun.

    `moved` are the messages of its outbox, which it delivers to their queues first.
    """

    deleted: bool
    purged: int
    remaining: int
    moved: int = 0


async def delete(
    store: Store,
    more_keys: Sequence[bytes],
    backup: str | None,
    dry_run: bool,
    confirm: Callable[[int], bool] | None,
    on_progress: Progress | None,
) -> Deleted:
    purge = Purge(store, None, EVERYTHING, False, on_progress)
    await purge.begin(is_dry=dry_run or backup is None)
    count, _ = await store.read("delete", 0, 1)
    if backup is not None:
        backups.check_new(backup)
    if dry_run:
        await outbox.check_deliverable(store)
        return Deleted(True, count, 0, (await summary(store)).moving)
    if confirm and not confirm(count):
        raise InvalidInput("not confirmed, so nothing was deleted")
    purged = moved = 0
    try:
        moved = sum(await outbox.relay(store))
        purged = 0 if backup is None else (await purge.run(backup)).purged
        arguments: list[Argument] = [int(not backup), 0, *await _delivered_tokens(store)]
        held, is_gone = await store.run(store.call("delete", arguments, "writes", more_keys))
    except BaseException as error:
        purged = getattr(getattr(error, "partial", None), "purged", purged)
        with keeping(Deleted(False, purged, max(0, count - purged), moved)):
            raise
    return (
        Deleted(True, purged + held, 0, moved) if is_gone else Deleted(False, purged, held, moved)
    )


async def _delivered_tokens(store: Store) -> list[bytes]:
    """The open tokens of batches that no outbox has: their senders died at the last step."""
    with suppress(QctlError):  # a token that cannot be checked has to stay
        open_tokens = ("+inf", "+inf", "LIMIT", 0, checks.BATCH_COUNT)
        tokens: list[bytes] = await store.ask(
            "ZRANGEBYSCORE", store.keys.part("arrived"), *open_tokens
        )
        pattern, delivered = f"qctl:outbox:*{keys.literal(store.namespace)}.queue.*", set(tokens)
        if tokens:
            async for outboxes in scan(store.transport, pattern):
                for key in outboxes:
                    heads = await store.transport.run(Call(("HMGET", key, *tokens), key_slot(key)))
                    delivered -= {token for token, head in zip(tokens, heads, strict=True) if head}
        return sorted(delivered)
    return []
