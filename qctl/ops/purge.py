"""Deletes messages a page at a time, each page only once a backup holds it."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from qctl import archive, limits
from qctl.connection.links import Argument, Command
from qctl.connection.transport import Call
from qctl.models import State, moment
from qctl.ops import export, listing
from qctl.ops.summary import summary
from qctl.store import Store

# Entries to delete, and for pending ones the depth and the length of the stretch they lie in.
Page = tuple[list[listing.Entry], int, int]

_REPEAT = "Repeating is safe. Keep the backup: its last page may or may not have been deleted."


@dataclass
class Purged:
    """`remaining` are all that are left in the chosen states."""

    purged: int = 0
    remaining: int = 0
    ids_forgotten: int = 0


class Purge:
    """Covers what was there when it was made, so it ends under live publishing."""

    def __init__(
        self, store: Store, state: State | None, wanted: listing.Filter, forget_ids: bool
    ) -> None:
        self._store = store
        self._is_whole = state is None and wanted == listing.EVERYTHING
        self._wanted = wanted.anchored(store)
        self._forget_ids = forget_ids
        self._started = store.now()
        counts = summary(store)
        self._counts = {each: getattr(counts, each) for each in ([state] if state else export.FLOW)}
        self._ids = counts.ids
        self.result = Purged(remaining=sum(self._counts.values()))

    def preview(self) -> Purged:
        count = total = self.result.remaining
        if self._wanted != listing.EVERYTHING:
            found = (listing.pages(self._store, state, self._wanted) for state in self._counts)
            count = sum(len(page) for pages in found for page in pages)
        ids = self._ids if self._is_whole else min(count, self._ids)
        return Purged(count, max(0, total - count), ids if self._forget_ids else 0)

    def run(self, path: str | None, on_progress: Callable[[int, int], None]) -> None:
        total = self.result.remaining
        with nullcontext() if path is None else archive.backup(path, self._store) as backup:
            if backup and self._is_whole:
                backup.policy(export.stored_policy(self._store))
            for state in self._counts:
                for page in self._pages(state, envelopes=backup is not None):
                    if page[0]:
                        self._purge(state, page, backup)
                    on_progress(self.result.purged, total)
            if self._is_whole and (backup or self._forget_ids):
                self._finish_ids(backup)
        counts = summary(self._store)
        self.result.remaining = sum(getattr(counts, state) for state in self._counts)

    def _pages(self, state: State, envelopes: bool) -> Iterator[Page]:
        left = self._counts[state]
        if state is State.PENDING:
            yield from self._pending_pages(left)
            return
        for page in listing.pages(self._store, state, self._wanted, envelopes):
            yield [entry for entry in page[:left] if export.is_whole_entry(entry)], 0, 0
            left -= len(page)
            if left <= 0:
                return

    def _pending_pages(self, left: int) -> Iterator[Page]:
        # Consumers may clear the way to newer messages. The last one's own time allows for
        # producers whose clocks run ahead.
        newest = moment(self._started)
        for entry in listing.pending_page(self._store, max(0, left - 1), 1)[2]:
            newest = max(filter(None, (newest, entry.message.published_at)))
        depth = 0
        while left > 0:
            read, _, page = listing.pending_page(self._store, depth, min(left, limits.BATCH_COUNT))
            if not read:
                return
            chosen = [
                entry
                for entry in page
                if self._wanted.matches(entry.message)
                and not (newest and (entry.message.published_at or newest) > newest)
            ]
            yield chosen, depth, read
            left, depth = left - read, depth + read - len(chosen)

    def _purge(self, state: State, page: Page, backup: archive.Backup | None) -> None:
        entries, depth, length = page
        ids = [(entry.message.id or "").encode() for entry in entries]
        arguments: list[Argument] = []
        for entry, id in zip(entries, ids, strict=True):
            handle = entry.envelope if state is State.PENDING else entry.handle
            arguments += (handle, id if self._forget_ids else b"")
        part = "claimed" if entries[0].message.receipt else listing.STREAMS.get(state, state.value)
        delete = partial(self._delete, part, depth, length, arguments)
        if backup is None:
            gone = delete()
        else:
            command: Command = ("HMGET", self._store.keys.part("ids"), *ids)
            records = self._store.transport.run(Call(command, self._store.keys.slot))
            gone = backup.guard(
                entries, delete, [r for r in zip(ids, records, strict=True) if r[1]]
            )
        self.result.purged += sum(gone)
        self.result.remaining -= sum(gone)

    def _delete(self, part: str, depth: int, length: int, arguments: list[Argument]) -> list[int]:
        gone, forgotten = self._store.write(
            "purge", part, depth, length, *arguments, repeat=_REPEAT
        )
        self.result.ids_forgotten += forgotten
        return list(gone)

    def _finish_ids(self, backup: archive.Backup | None) -> None:
        """The ids of messages that were already done."""
        for records in export.id_records(self._store, self._started):
            if backup:
                backup.ids(records)
                backup.sync()
            if self._forget_ids and records:
                self._delete("ids", 0, 0, [x for id, _ in records for x in (id, id)])
