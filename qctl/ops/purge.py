"""Deletes messages. With a backup, each page is on disk before it is deleted."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from qctl import ops
from qctl.connection.store import Store
from qctl.errors import InvalidInput, attach_partial
from qctl.format import checks
from qctl.format.entry import Entry, queue_part_of
from qctl.models import UTOPIA_STATES, FilePath, ProgressCallback, State
from qctl.storage import backup as backups
from qctl.storage import batches, exporting, index_records, outbox, outcomes, walks
from qctl.storage import export_schedules_and_batches as extras
from qctl.storage.filters import (
    MATCH_ALL,
    Filter,
    MessageFilters,
    build_filter,
    parse_state_or_all,
)
from qctl.storage.removal import Removal

NOT_CONFIRMED = "not confirmed, so nothing was deleted"


@dataclass
class Purged:
    """The result of a purge."""

    purged: int = 0
    remaining: int = 0  # all messages that are left in the chosen states, whether they match or not
    ids_forgotten: int = 0
    missing: list[str] = field(default_factory=list)  # the requested ids that were not found
    unblocked_keys: int = 0  # ordering keys that can run again, because their dead letter is gone
    # The unfinished batches that the purge has deleted. Such a batch sends no completion.
    deleted_batches: list[str] = field(default_factory=list)


async def purge(
    store: Store,
    state: str,
    *,
    ids: Iterable[str] | None,
    filters: MessageFilters,
    backup: FilePath | None,
    several: bool,
    forget_ids: bool,
    dry_run: bool,
    confirm: Callable[[int], bool] | None,
    on_progress: ProgressCallback | None,
) -> Purged:
    from qctl.foreign.utopia import listing as php_listing

    checks.flags(several=several, forget_ids=forget_ids, dry_run=dry_run)
    checks.callbacks(confirm=confirm, on_progress=on_progress)
    backup_path = None if backup is None else checks.path("backup", backup)
    selection = build_filter(filters, ids=ids)

    if php_list := php_listing.list_name_of(state):
        from qctl.ops.utopia import export_and_purge  # here, because it imports this module

        if forget_ids:
            raise InvalidInput(f"{state} does not go with forgetting ids")
        await ops.not_found.expect(store.transport, store.name)
        php_purge = export_and_purge.UtopiaPurge(store, php_list, selection, on_progress)
        return await php_purge.run(backup_path, several, dry_run, confirm)

    own_state = parse_state_or_all(state, also_suggest=UTOPIA_STATES)
    removal = PurgeRemoval(store, own_state, selection, forget_ids, on_progress)
    await ops.not_found.expect(store.transport, store.name)
    await removal.begin(dry_run)
    if dry_run:
        return await removal.preview(has_backup=backup_path is not None)
    if confirm and not confirm((await removal.preview()).purged):
        raise InvalidInput(NOT_CONFIRMED)
    return await removal.run(backup_path, several)


class PurgeRemoval(Removal):
    """The purge of one state, or of all states if `state` is None."""

    _event = "purged"
    _effect = "writes"
    _repeat_hint = (
        "Repeating is safe. Keep the backup: its last page may or may not have been deleted."
    )

    def __init__(
        self,
        store: Store,
        state: State | None,
        selection: Filter,
        forget_ids: bool,
        on_progress: ProgressCallback | None,
    ) -> None:
        super().__init__(
            store, [state] if state else walks.STATES_IN_FLOW_ORDER, selection, on_progress
        )
        self._purges_whole_queue = state is None and selection == MATCH_ALL
        self._forget_ids = bool(forget_ids)
        self._purges_whole_batch = state is None and selection == Filter(
            batch=selection.batch or "-"
        )
        self._backup: backups.Backup | None = None

    async def preview(self, has_backup: bool = False) -> Purged:
        count = await self._count_selected()
        if not self._forget_ids:
            ids_forgotten = 0
        elif self._purges_whole_queue:
            ids_forgotten = self._initial_summary.ids
        else:
            ids_forgotten = min(count, self._initial_summary.ids)
        remaining = max(0, self._initial_count - count)
        deleted_batches = [
            record["name"]
            for record in await self._read_purged_batches()
            if record["state"] == "open" or (has_backup and self._purges_whole_queue)
        ]
        return Purged(count, remaining, ids_forgotten, deleted_batches=deleted_batches)

    async def run(self, backup_path: str | None, several: bool = False) -> Purged:
        try:
            backup_context = (
                nullcontext()
                if backup_path is None
                else backups.create(backup_path, self._store, several)
            )
            async with backup_context as backup:
                self._backup = backup
                return await self._purge()
        except BaseException:
            so_far = Purged(
                purged=self._removed_count,
                remaining=self._initial_count - self._removed_count,
                ids_forgotten=self._forgotten_id_count,
            )
            with attach_partial(so_far):
                raise

    async def _purge(self) -> Purged:
        self._needs_envelopes = self._backup is not None
        purged_batches = await self._read_purged_batches()
        closed_batches = []
        if self._backup and self._purges_whole_queue:
            self._backup.write_policy(await exporting.read_stored_policy(self._store))
            await extras.write_schedules(self._store, self._backup)
            closed_batches = await extras.write_batches(self._store, self._backup)
            # The batches move to the backup with their messages. They complete after an import.
            for record in purged_batches:
                await batches.change(self._store, "freeze", record)
        await self._remove_all()
        remaining = await self._count_remaining()
        if self._purges_whole_queue:
            # A message that is left must keep its id, or a repeated publish would duplicate it.
            forget = self._forget_ids and not remaining
            if self._backup or forget:
                await self._back_up_and_forget_other_ids(forget)
            if self._backup and closed_batches:
                await self._back_up_closings(self._backup, closed_batches)
            # The messages in the outbox belong to other queues, and the backup lacks them.
            if self._initial_summary.moving:
                await outbox.forward(self._store)
        return Purged(
            purged=self._removed_count,
            remaining=remaining,
            ids_forgotten=self._forgotten_id_count,
            missing=sorted(self._unremoved_ids),
            unblocked_keys=self._unblocked_key_count,
            deleted_batches=[
                record["name"]
                for record in purged_batches
                if not await batches.change(self._store, "abandon", record)
            ],
        )

    async def _read_purged_batches(self) -> list[batches.BatchRecord]:
        """Return the unfinished batches that lose all their messages to this purge."""
        if not (self._purges_whole_queue or self._purges_whole_batch):
            return []
        return [
            record
            for record in await batches.read_all_records(self._store)
            if record["state"] != "complete" and self._filter.batch in (None, record["name"])
        ]

    async def _back_up_closings(
        self, backup: backups.Backup, closed_batches: list[batches.BatchRecord]
    ) -> None:
        """Close the batches in the backup, except those that still have a message in the queue."""
        records = await batches.read_all_records(self._store)
        emptied = {record["number"] for record in records if not batches.count_unended(record)}
        await extras.write_closings(
            self._store, backup, [each for each in closed_batches if each["number"] in emptied]
        )
        await backup.sync()

    async def _remove_chunk(self, entries: list[Entry]) -> list[int]:
        delete = partial(super()._remove_chunk, entries)
        if not self._backup:
            return await delete()
        ids = [entry.message.id or "" for entry in entries]
        records = await index_records.read_records(self._store, ids)
        published_ids = [
            (id.encode(), record)
            for id, record in zip(ids, records, strict=True)
            if record.publish_info
        ]
        # A backward walk of pending reads later pages first, and the backup has to reorder them.
        precedes_last_page = (
            queue_part_of(entries[0]) == "pending" and self._pending.is_walking_backwards
        )
        entries = await outcomes.with_tracked_flags(self._store, entries)
        if self._backup.batch_names:
            entries = extras.with_index_records(entries, records)
        return await self._backup.save_and_delete(
            entries, delete, published_ids, precedes_last_page
        )

    async def _back_up_and_forget_other_ids(self, forget: bool) -> None:
        """Handle the ids that are still in the index, such as those of messages that are done."""
        async for page in index_records.published_pages(self._store, self._started_ms):
            if self._backup:
                self._backup.write_ids(page)
                await self._backup.sync()
            if forget and page:
                ids = [id for id, _ in page]
                self._forgotten_id_count += await self._store.write(
                    "forget_ids", *ids, repeat_hint=self._repeat_hint
                )
