"""Deletes a queue, with all its Redis keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from redis.crc import key_slot

from qctl import ops
from qctl.connection.links import Argument
from qctl.connection.scan import scan
from qctl.connection.store import Store
from qctl.connection.transport import Call
from qctl.errors import InvalidInput, QctlError, attach_partial
from qctl.format import checks, keys
from qctl.models import FilePath, ProgressCallback
from qctl.ops.purge import NOT_CONFIRMED, PurgeRemoval
from qctl.storage import backup as backups
from qctl.storage import outbox
from qctl.storage.filters import MATCH_ALL
from qctl.storage.summary import read_summary


@dataclass(frozen=True, slots=True)
class DeletedQueue:
    """The result of deleting a queue."""

    deleted: bool
    purged: int
    remaining: int  # messages that arrived after the backup began; they keep the queue in existence
    moved: int = 0  # messages that were first forwarded from the outbox to their queues


async def delete(
    store: Store,
    *,
    backup: FilePath | None,
    dry_run: bool,
    confirm: Callable[[int], bool] | None,
    on_progress: ProgressCallback | None,
) -> DeletedQueue:
    checks.flags(dry_run=dry_run)
    checks.callbacks(confirm=confirm, on_progress=on_progress)
    backup_path = None if backup is None else checks.path("backup", backup)
    await ops.not_found.expect(store.transport, store.name)
    utopia_keys = await _utopia_keys_to_delete(store)

    # The purge runs only to write the backup. Without a backup, delete.lua drops the messages.
    purge = PurgeRemoval(store, None, MATCH_ALL, forget_ids=False, on_progress=on_progress)
    await purge.begin(dry_run=dry_run or backup_path is None)
    total = await _count_messages(store)
    if backup_path is not None:
        backups.check_can_create(backup_path)
    if dry_run:
        await outbox.check_targets(store)
        return DeletedQueue(
            deleted=True, purged=total, remaining=0, moved=(await read_summary(store)).moving
        )
    if confirm and not confirm(total):
        raise InvalidInput(NOT_CONFIRMED)

    purged = moved = 0
    try:
        moved = sum(await outbox.forward(store))
        if backup_path is not None:
            purged = (await purge.run(backup_path)).purged
        left, is_deleted = await _delete_keys(
            store, utopia_keys, even_with_messages=not backup_path
        )
    except BaseException as error:
        interrupted_purge = getattr(error, "partial", None)
        purged = getattr(interrupted_purge, "purged", purged)
        remaining = max(0, total - purged)
        with attach_partial(
            DeletedQueue(deleted=False, purged=purged, remaining=remaining, moved=moved)
        ):
            raise
    if is_deleted:
        return DeletedQueue(deleted=True, purged=purged + left, remaining=0, moved=moved)
    return DeletedQueue(deleted=False, purged=purged, remaining=left, moved=moved)


async def _utopia_keys_to_delete(store: Store) -> Sequence[bytes]:
    """Return the extra Redis keys that the `qctl utopia` commands keep for this queue.

    Raises `Refused` while the lists or the `jobs` keys of PHP workers have any of its messages.
    """
    from qctl.foreign.utopia import detect
    from qctl.foreign.utopia import state as utopia

    return await utopia.keys_to_delete(store, await detect.scan_job_keys(store))


async def _count_messages(store: Store) -> int:
    even_with_messages = 0
    only_count = 1
    count, _ = await store.read("delete", even_with_messages, only_count)
    return int(count)


async def _delete_keys(
    store: Store, utopia_keys: Sequence[bytes], even_with_messages: bool
) -> tuple[int, bool]:
    """Return how many messages the queue had, and whether the queue was deleted."""
    only_count = 0
    arguments: list[Argument] = [int(even_with_messages), only_count]
    arguments += await _obsolete_transfer_tokens(store)
    count, is_deleted = await store.run(
        store.build_call("delete", arguments, "writes", utopia_keys)
    )
    return count, bool(is_deleted)


async def _obsolete_transfer_tokens(store: Store) -> list[bytes]:
    """Return the open transfer tokens that can be deleted with the queue.

    A token in `arrived` is open (its score is +inf) until the sender confirms that the transfer has
    left its outbox. An open token survives a delete, so that the transfer cannot arrive twice. If
    no outbox has the transfer, its sender died just before confirming, and the token is not needed.
    """
    try:
        open_tokens: list[bytes] = await store.run_command(
            "ZRANGEBYSCORE",
            store.keys.part("arrived"),
            "+inf",
            "+inf",
            "LIMIT",
            0,
            checks.CHUNK_COUNT,
        )
        if not open_tokens:
            return []
        obsolete = set(open_tokens)
        outbox_pattern = f"qctl:outbox:*{keys.escape_glob(store.namespace)}.queue.*"
        async for outbox_keys in scan(store.transport, outbox_pattern):
            for key in outbox_keys:
                call = Call(("HMGET", key, *open_tokens), key_slot(key))
                transfer_headers = await store.transport.run(call)
                for token, header in zip(open_tokens, transfer_headers, strict=True):
                    if header:
                        obsolete.discard(token)
        return sorted(obsolete)
    except QctlError:  # a token that cannot be checked has to stay
        return []
