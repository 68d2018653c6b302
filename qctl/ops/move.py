"""Moves messages to another queue.

A script takes each chunk out of its state, and adds a transfer to this queue's outbox.
storage/outbox.py then forwards the transfer to the target queue.
"""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field, replace

from qctl import ops
from qctl.connection.store import Store
from qctl.errors import InvalidInput, attach_partial
from qctl.format import checks, order_entry
from qctl.format.entry import Entry
from qctl.models import ProgressCallback, State
from qctl.storage import index_records, last_events, lookup, outbox, walks
from qctl.storage.filters import (
    MATCH_ALL,
    Filter,
    MessageFilters,
    build_filter,
    parse_state_or_all,
)
from qctl.storage.policy import read_policy
from qctl.storage.removal import Removal
from qctl.storage.summary import read_summary

_MOVABLE_STATES = [state for state in walks.STATES_IN_FLOW_ORDER if state is not State.CLAIMED]
_MAX_CONFLICT_IDS = 20


@dataclass(frozen=True, slots=True)
class Moved:
    """The result of a move.

    Attributes:
        moved: Messages that reached the target queue.
        remaining: All messages that are left in the chosen states, whether they match or not.
        claimed: Matching messages that stay because they are claimed. They are counted only if no
            single state was chosen.
        missing: The requested ids that were not found.
        conflict: Messages that stay because the target has another message with the same id.
        conflict_ids: The ids of the first 20 conflicts.
        behind: Messages that stay because an earlier message of their ordering key stays.
        unblocked_keys: Ordering keys that can run again, because their dead letter was moved.
    """

    moved: int = 0
    remaining: int = 0
    claimed: int = 0
    missing: list[str] = field(default_factory=list)
    conflict: int = 0
    conflict_ids: list[str] = field(default_factory=list)
    behind: int = 0
    unblocked_keys: int = 0


async def move(
    store: Store,
    to: str,
    *,
    state: str | None,
    ids: Iterable[str] | None,
    filters: MessageFilters,
    dry_run: bool,
    on_progress: ProgressCallback | None,
) -> Moved:
    checks.flags(dry_run=dry_run)
    checks.callbacks(on_progress=on_progress)
    selection = build_filter(filters, ids=ids)
    if state is None and selection == MATCH_ALL:
        raise InvalidInput(
            "choose messages by id, state or filter", "To move every message, give --state all."
        )
    only_state = parse_state_or_all(state or "all")
    target = Store(store.transport, to)
    if only_state and only_state not in _MOVABLE_STATES:
        raise InvalidInput(
            "a claimed message cannot be moved, since its job may be running",
            "Reclaim or release it first.",
        )
    if target.name == store.name:
        raise InvalidInput("a queue cannot move messages to itself", "Name another queue.")
    removal = _MoveRemoval(store, target, only_state, selection, on_progress)
    await ops.not_found.expect(store.transport, store.name)
    if dry_run:
        return await removal.preview()
    return await removal.run()


class _MoveRemoval(Removal):
    _event = "moved"
    _in_queue_order = True

    def __init__(
        self,
        store: Store,
        target: Store,
        state: State | None,
        selection: Filter,
        on_progress: ProgressCallback | None,
    ) -> None:
        super().__init__(store, [state] if state else _MOVABLE_STATES, selection, on_progress)
        self._target = target
        self._reason = target.name.encode()  # for a move, lua/remove.lua takes the target here
        # The ids that were found, but are claimed or stay behind an earlier message of their
        # ordering key. These ids must not be reported as missing.
        self._immovable_ids: set[str | None] = set()

    async def preview(self) -> Moved:
        await self._exclude_conflicts()
        await self.begin(dry_run=True)
        if "order" in (await read_policy(self._store)).features:
            await self._predict_staying_successors()
        count = await self._count_selected() - len(self._staying_order_entries)
        return self._build_result(
            moved=count,
            remaining=max(0, self._initial_count - count),
            claimed=await self._count_claimed(),
            missing=[],
        )

    async def run(self) -> Moved:
        await outbox.check_access(self._target, needs_room=True)
        forwarded_for_earlier_move = 0
        if await self._store.run_command("EXISTS", self._store.keys.part("outbox")):
            forwarded_for_earlier_move = (
                await outbox.forward(self._store, self._target.name)
            ).moved
        await self._exclude_conflicts()
        await self.begin()
        try:
            await self._remove_all()
            claimed = await self._count_claimed()
            missing = await self._find_missing_ids()
            return self._build_result(
                moved=self._removed_count + forwarded_for_earlier_move,
                remaining=await self._count_remaining(),
                claimed=claimed,
                missing=missing,
            )
        except BaseException:
            with attach_partial(
                Moved(
                    moved=self._removed_count, remaining=self._initial_count - self._removed_count
                )
            ):
                raise

    def _build_result(self, moved: int, remaining: int, claimed: int, missing: list[str]) -> Moved:
        conflict_ids = sorted(self._filter.excluded_ids)
        return Moved(
            moved=moved,
            remaining=remaining,
            claimed=claimed,
            missing=missing,
            conflict=len(conflict_ids),
            conflict_ids=conflict_ids[:_MAX_CONFLICT_IDS],
            behind=len(self._staying_order_entries),
            unblocked_keys=self._unblocked_key_count,
        )

    async def _find_missing_ids(self) -> list[str]:
        """Return the requested ids that are not here, and were not moved to the target earlier."""
        self._immovable_ids |= {
            order_entry.parse(stored).id for stored in self._staying_order_entries
        }
        absent = self._unremoved_ids - self._immovable_ids
        final_events = await last_events.read_last_events(self._store, absent)
        return sorted(id for id in absent if final_events.get(id) != ("moved", self._target.name))

    def _pages_to_move(self) -> AsyncIterator[list[Entry]]:
        if self._filter.ids:
            return self._selected_by_id(self._filter.ids)
        return walks.pages_in_key_order(self._store, self._states, self._filter)

    async def _predict_staying_successors(self) -> None:
        """For a dry run, find the messages that would stay because their predecessor stays.

        This follows the rule in lua/lib/ordering/keyed_removal.lua.
        """
        last_moved_id_by_key: dict[str | None, str | None] = {}
        async for page in self._pages_to_move():
            for entry in page:
                message = entry.message
                # Under on-key-failure skip, a dead letter loses its order entry, and so its turn.
                is_skipped_dead_letter = message.entry and not entry.order_entry
                if (
                    entry.predecessor_id
                    and last_moved_id_by_key.get(message.key) != entry.predecessor_id
                ):
                    self._staying_order_entries.add(entry.order_entry)
                elif not is_skipped_dead_letter:
                    last_moved_id_by_key[message.key] = message.id

    async def _exclude_conflicts(self) -> None:
        """Take the ids that would conflict in the target out of the selection.

        An id conflicts if the target has a live message with that id, from a different publish.
        """
        self._filter = await self._filter.resolve(self._store)
        candidates: set[str] = set()
        if self._filter.ids or (await read_summary(self._target)).ids:
            async for ids in self._ids_to_compare():
                source_records = await index_records.read_records(self._store, ids)
                target_records = await index_records.read_records(self._target, ids)
                for id, here, there in zip(ids, source_records, target_records, strict=True):
                    if (
                        there.publish_info
                        and there.publish_info != here.publish_info
                        and not there.final_state
                    ):
                        candidates.add(id)
        conflicts = {
            entry.message.id or ""
            async for page in lookup.pages(self._target, candidates, with_envelopes=False)
            for entry in page
        }
        self._filter = replace(self._filter, excluded_ids=frozenset(conflicts))
        self._unremoved_ids -= conflicts

    async def _ids_to_compare(self) -> AsyncIterator[list[str]]:
        """Yield pages of the ids to move, unless none of them can conflict."""
        if requested_ids := list(self._filter.ids):
            target_records = await index_records.read_records(self._target, requested_ids)
            if not any(record.publish_info for record in target_records):
                return  # the target has none of these ids, which saves looking them up here
        async for page in self._pages_to_move():
            yield [entry.message.id for entry in page if entry.message.id]

    async def _count_claimed(self) -> int:
        """Count the matching messages that cannot move because they are claimed."""
        count = 0
        has_moved_every_id = self._filter.ids and not self._unremoved_ids
        if self._states == _MOVABLE_STATES and not has_moved_every_id:
            async for page in lookup.pages_in_state(self._store, State.CLAIMED, self._filter):
                count += len(page)
                self._immovable_ids |= {entry.message.id for entry in page} & self._unremoved_ids
        # A message that was claimed when the move looked it up may have been settled since then.
        return max(count, len(self._immovable_ids & self._unremoved_ids))

    def _is_removable(self, entry: Entry) -> bool:
        if entry.message.receipt:
            self._immovable_ids.add(entry.message.id)
        return super()._is_removable(entry)

    async def _remove_chunk(self, entries: list[Entry]) -> list[int]:
        if self._removed_count:  # the target's server may have filled up since the first chunk
            await outbox.check_access(self._target, needs_room=True)
        was_removed = await super()._remove_chunk(entries)
        await outbox.forward(self._store, self._target.name)
        return was_removed
