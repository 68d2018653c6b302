"""Removes selected messages from a live queue. Purge, cancel and move are built on this.

A removal reads a page of messages, and lua/remove.lua then removes those that are still there. The
queue keeps running between these steps, which causes three problems:

- Producers keep publishing, and the removal must end anyway. So it covers only the messages that
  existed when it began. Most states store a time of arrival. The pending list does not, so
  `removal_pending` takes a snapshot of that list first.
- Removing the head (the first message) of an ordering key would start its successor, which may be
  selected too. So the script locks the key, the successors are removed after all the heads, and the
  locks are released at the end. `removal_successors` covers the successors that start anyway,
  because a worker has finished their head.
- A message can move between the read and the script. A removal by state or by filter may leave such
  a message. A removal by id uses the index instead of walks, and looks the message up again.
"""

from collections.abc import AsyncIterator, Sequence, Set
from dataclasses import replace
from hashlib import sha1

from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT, Effect, Store
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry, queue_part_of
from qctl.format.hand_on import nonce_and_durability
from qctl.format.receipts import MILLISECOND_DIGITS
from qctl.models import ProgressCallback, State
from qctl.storage import batches, exporting, lookup, successors, walks
from qctl.storage.filters import MATCH_ALL, Filter
from qctl.storage.process_names import operator_name
from qctl.storage.removal_pending import PendingSnapshot
from qctl.storage.removal_successors import SuccessorSnapshot
from qctl.storage.summary import read_summary

# Two of the results of lua/remove.lua for a message. The third, 0, means that it was not there.
_REMOVED = 1
_STAYS_BEHIND_KEY = -1


class Removal:
    """The base class of purge, cancel and move. Call `begin`, and then `_remove_all`.

    A subclass configures the removal through the class attributes, and can extend `_remove_chunk`.
    """

    _event: str  # for the journal: "purged", "cancelled" or "moved"
    _reason = b""  # for the journal. For a move, this is the name of the target queue.
    _forget_ids = False  # whether to delete the index records of the removed messages
    _effect: Effect = "durable"
    _repeat_hint = SAFE_TO_REPEAT  # the hint for the user if a reply is lost
    _in_queue_order = False  # whether messages must be removed in queue order, as for a move
    _needs_envelopes = False  # whether `_remove_chunk` needs the envelopes, as for a backup

    def __init__(
        self,
        store: Store,
        states: Sequence[State],
        message_filter: Filter,
        on_progress: ProgressCallback | None,
    ) -> None:
        self._on_progress = on_progress
        self._store = store.with_progress(lambda *_: self._report_progress())
        self._states = states
        self._filter = message_filter
        self._is_single_state = len(states) == 1

        self._removed_count = 0  # messages removed so far
        self._initial_count = 0  # messages in the selected states at the start, ignoring the filter
        self._forgotten_id_count = 0  # index records deleted
        self._unblocked_key_count = 0  # ordering keys whose blocking message was removed
        # The selected ids of which no message has been removed yet.
        self._unremoved_ids = set(message_filter.ids)
        # The order entries of the messages that a move has to leave, because an earlier message of
        # their ordering key stays.
        self._staying_order_entries: set[bytes] = set()

        self._merger = successors.KeyOrderMerger()
        self._may_remove_successors = len(message_filter.ids) != 1 and State.PENDING in states
        self._lock_name = _key_lock_name(self._event, states, message_filter)
        self._may_have_locked_keys = False

    async def begin(self, dry_run: bool = False) -> None:
        """Record which messages the removal covers. This changes nothing."""
        self._filter = await self._filter.resolve(self._store)
        self._started_ms = await self._store.now_ms()
        self._initial_summary = await read_summary(self._store)
        self._initial_count = sum(getattr(self._initial_summary, state) for state in self._states)
        self._pending = PendingSnapshot(self._store, self._filter, self._in_queue_order)
        if self._filter.ids:
            return
        self._cutoff_ms = {state: await self._read_cutoff_ms(state) for state in self._states}
        self._successors = SuccessorSnapshot(self._store, self._filter)
        only_needs_total = dry_run and self._filter == MATCH_ALL
        if State.PENDING in self._states and not only_needs_total:
            if self._initial_summary.behind:
                await self._successors.capture(self._started_ms)
            await self._pending.capture(self._started_ms)

    async def _read_cutoff_ms(self, state: State) -> int:
        """The latest time of arrival in `state` that the removal covers.

        For a stream, this is the time of its last entry instead of the present time. That entry
        can be in the future, if it was written by a server whose clock ran ahead.
        """
        if state not in DEAD_LETTER_STREAMS:
            return self._started_ms
        # With a count of 0, the script returns only the id of the last entry.
        last, *_ = await self._store.read(
            "inspect.dead_letters", DEAD_LETTER_STREAMS[state], 0, "-", "+", 0
        )
        return int(last.partition(b"-")[0])

    async def _count_selected(self) -> int:
        """How many messages the removal would remove."""
        if self._filter == MATCH_ALL:
            return self._initial_count
        if self._filter.ids:
            return sum([len(page) async for page in self._selected_by_id(self._filter.ids)])
        count = self._pending.count + self._successors.count
        for state in set(self._states) - {State.PENDING}:
            async for page in walks.pages(
                self._store, state, self._filter, with_retry_reasons=self._is_single_state
            ):
                count += len(page)
        return count

    async def _count_remaining(self) -> int:
        """How many messages are in the selected states now, ignoring the filter."""
        counts = await read_summary(self._store)
        return sum(getattr(counts, state) for state in self._states)

    async def _remove_all(self) -> None:
        if self._filter.ids:
            await self._remove_by_id()
        else:
            await self._remove_by_walking()
        # After an error the keys stay locked on purpose. A repeat of the command then still finds
        # the successors waiting, and unlocks the keys when it ends.
        await self._unlock_keys()

    async def _unlock_keys(self) -> None:
        """Release this removal's key locks. Emptying the queue releases those of all removals."""
        if not (self._initial_summary.held_keys or self._may_have_locked_keys):
            return
        is_whole_queue = self._filter == MATCH_ALL and len(self._states) == len(
            walks.STATES_IN_FLOW_ORDER
        )
        name = "" if is_whole_queue else self._lock_name
        has_more = True
        while has_more:
            has_more = await self._store.write("free_keys", "locked", name)

    async def _selected_by_id(self, ids: Set[str]) -> AsyncIterator[list[Entry]]:
        """Yield the selected messages with these ids. Successors come last, in their order."""
        by_ids = replace(self._filter, ids=ids)
        with_envelopes = self._needs_envelopes or bool(by_ids.payload)
        if self._is_single_state:
            state = self._states[0]
            pages = lookup.pages_in_state(
                self._store, state, by_ids, with_envelopes, with_retry_reasons=True
            )
        else:
            pages = lookup.pages(self._store, ids, with_envelopes)
        later: list[Entry] = []
        async for page in pages:
            selected = list(filter(self._is_removable, await by_ids.select(self._store, page)))
            later += (entry for entry in selected if entry.message.behind)
            yield [entry for entry in selected if not entry.message.behind]
        yield sorted(later, key=lambda entry: entry.order_entry)

    def _is_removable(self, entry: Entry) -> bool:
        """Called for each entry that was found by its id and passes the filter."""
        return entry.message.state in self._states and exporting.is_intact(entry)

    async def _remove_by_id(self) -> None:
        """Look the ids up and remove their messages. Try again for any message that has moved."""
        ids = set(self._filter.ids)
        for _ in range(lookup.MAX_ROUNDS):
            count_before = self._removed_count
            self._staying_order_entries = set()
            missed: list[Entry] = []
            async for page in self._selected_by_id(ids):
                for chunk in lookup.script_chunks(page):
                    flags = await self._remove_page(chunk)
                    missed += (entry for entry, flag in zip(chunk, flags, strict=True) if not flag)
            # A message that had to stay behind its key may be removable once another has gone. So
            # give up on such messages only after a round that has removed nothing.
            only_staying_are_left = len(missed) == len(self._staying_order_entries)
            if not missed or (only_staying_are_left and self._removed_count == count_before):
                return
            ids = {entry.message.id or "" for entry in missed}
        raise lookup.MessageKeepsMoving(self._store, ids)

    async def _remove_by_walking(self) -> None:
        """Remove the heads and the messages without a key, state by state. Then the successors."""
        for state in self._states:
            if state is State.PENDING:
                await self._pending.remove_all(self._remove_page)
            else:
                await self._remove_state(state)
        await self._remove_started_successors()
        successor_pages = None
        if self._successors.count:
            successor_pages = successors.pages(self._store, self._filter, self._started_ms)
        async for page in self._merger.merge(successor_pages):
            await self._remove_page(page)
        # More successors may have started meanwhile. A move or a backup has to leave them, because
        # they would come after later messages of their own ordering key.
        if not (self._in_queue_order or self._needs_envelopes):
            await self._remove_started_successors()

    async def _remove_started_successors(self) -> None:
        async for page in self._successors.started_pages(self._states, self._needs_envelopes):
            await self._remove_page(page)

    async def _remove_state(self, state: State) -> None:
        """Remove from a state other than pending, at most as many as that state had at first."""
        quota = getattr(self._initial_summary, state)
        async for page in walks.pages(
            self._store,
            state,
            self._filter,
            self._needs_envelopes,
            with_retry_reasons=self._is_single_state,
        ):
            covered = [
                entry
                for entry in page
                if exporting.is_intact(entry) and _arrival_ms(entry) <= self._cutoff_ms[state]
            ][:quota]
            to_remove = self._merger.defer_successors(covered)
            deferred_count = len(covered) - len(to_remove)
            quota -= deferred_count + sum(await self._remove_page(to_remove))
            if not quota:
                return

    async def _remove_page(self, entries: list[Entry]) -> list[int]:
        """Remove entries in chunks, and report progress. Returns a flag as `_remove_chunk` does.

        Entries of the pending list must already be divided into a single chunk.
        """
        is_one_chunk = not entries or queue_part_of(entries[0]) == "pending"
        flags: list[int] = []
        for chunk in [entries] if is_one_chunk else lookup.script_chunks(entries):
            if chunk:
                flags += await self._remove_chunk(chunk)
            self._report_progress()
        return flags

    async def _remove_chunk(self, entries: list[Entry]) -> list[int]:
        """Run lua/remove.lua once, on entries of one state.

        Returns a flag for each entry: 1 if it was removed, and 0 if it was gone or had to stay.
        """
        arguments: list[Argument] = [
            self._event,
            operator_name(),
            self._reason,
            nonce_and_durability(self._store.transport.durability),
            int(self._forget_ids),
            int(self._may_remove_successors),
            self._lock_name,
            *lookup.script_arguments(entries, pin_envelopes=self._needs_envelopes),
        ]
        call = self._store.build_call("remove", arguments, self._effect)
        results, forgotten_count, has_completion = await self._store.run(call, self._repeat_hint)
        if has_completion:
            await batches.forward_completions(self._store)
        self._forgotten_id_count += forgotten_count
        for entry, result in zip(entries, results, strict=True):
            message = entry.message
            if message.key:
                self._may_have_locked_keys = True
            if result == _STAYS_BEHIND_KEY:
                self._staying_order_entries.add(entry.order_entry)
            elif result == _REMOVED:
                self._removed_count += 1
                self._unremoved_ids -= {message.id}
                if message.blocking:
                    self._unblocked_key_count += 1
        return [1 if result == _REMOVED else 0 for result in results]

    def _report_progress(self) -> None:
        if self._on_progress:
            self._on_progress(self._removed_count, self._initial_count)


def _arrival_ms(entry: Entry) -> int:
    """The time with which a delay token, a receipt or a stream entry id begins, or else 0."""
    digits = entry.handle.partition(b"-")[0][:MILLISECOND_DIGITS]
    return int(digits) if digits.isdigit() else 0


def _key_lock_name(event: str, states: Sequence[State], message_filter: Filter) -> str:
    """The name under which a removal locks ordering keys. See lua/lib/ordering/keyed_removal.lua.

    The name depends only on the command and its selection. So a repeat of an interrupted command
    has the same name, and releases the locks that the first run has left. The times of `since` and
    `until` are left out, because `--since 1h` is a later time on each run.
    """
    has_times = message_filter.since is not None, message_filter.until is not None
    other_filters = replace(message_filter, ids=frozenset(), since=None, until=None)
    selection = event, states, sorted(message_filter.ids), has_times, other_filters
    return sha1(ascii(selection).encode(), usedforsecurity=False).hexdigest()[:16]
