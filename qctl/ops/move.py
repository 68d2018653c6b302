"""Moves messages to another queue, through the outbox."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from qctl.connection.store import Store
from qctl.errors import InvalidInput, keeping
from qctl.format import order_entry
from qctl.format.entry import Entry
from qctl.models import Progress, State
from qctl.storage import index_records, last_events, lookup, outbox, walks
from qctl.storage.filters import Filter
from qctl.storage.policy import read_policy
from qctl.storage.removal import Removal
from qctl.storage.summary import summary

_STATES = [state for state in walks.FLOW if state is not State.CLAIMED]
_NAMED = 20


@dataclass(frozen=True, slots=True)
class Moved:
    """`remaining` are all that are left in the chosen states. `missing` ids were not found.

    With no state chosen, `claimed` are those that it would have taken, but for their claims.
    Those in `conflict` stay because the other queue holds another message with their id, and
    `conflict_ids` names the first of them. Those `behind` stay because an earlier one of their key
    does.
    """

    moved: int = 0
    remaining: int = 0
    claimed: int = 0
    missing: list[str] = field(default_factory=list)
    conflict: int = 0
    conflict_ids: list[str] = field(default_factory=list)
    behind: int = 0
    unblocked_keys: int = 0


class Move(Removal):
    _event = "moved"
    _in_order = True

    def __init__(
        self,
        store: Store,
        target: Store,
        state: State | None,
        wanted: Filter,
        on_progress: Progress | None,
    ) -> None:
        if state and state not in _STATES:
            raise InvalidInput(
                "a claimed message cannot be moved, since its job may be running",
                "Reclaim or release it first.",
            )
        if target.name == store.name:
            raise InvalidInput("a move needs another queue")
        super().__init__(store, [state] if state else _STATES, wanted, on_progress)
        self._target = target
        self._reason = target.name.encode()
        self._held: set[str | None] = set()

    async def preview(self) -> Moved:
        await self._except_conflicts()
        await self.begin(is_dry=True)
        if "order" in (await read_policy(self._store)).features:
            await self._note_staying()
        count = await self._how_many() - len(self._staying)
        return self._result(count, max(0, self._total - count), await self._claimed(), [])

    async def run(self) -> Moved:
        await outbox.probe(self._target, needs_room=True)
        finished = 0
        if await self._store.ask("EXISTS", self._store.keys.part("outbox")):  # of an earlier move
            finished = (await outbox.relay(self._store, self._target.name)).moved
        await self._except_conflicts()
        await self.begin()
        try:
            await self._take_all()
            claimed = await self._claimed()
            self._held |= {order_entry.parse(ticket).id for ticket in self._staying}
            ended = await last_events.of(self._store, self._unmet - self._held)
            earlier = {id for id in ended if ended[id] == ("moved", self._target.name)}
            missing = sorted(self._unmet - self._held - earlier)
            return self._result(self._count + finished, await self._remaining(), claimed, missing)
        except BaseException:
            with keeping(Moved(self._count, self._total - self._count)):
                raise

    def _result(self, moved: int, remaining: int, claimed: int, missing: list[str]) -> Moved:
        conflicts = sorted(self._wanted.excepted)
        named, behind = conflicts[:_NAMED], len(self._staying)
        return Moved(
            moved, remaining, claimed, missing, len(conflicts), named, behind, self._unblocked
        )

    def _chosen(self) -> AsyncIterator[list[Entry]]:
        if self._wanted.ids:
            return self._by_id(self._wanted.ids)
        return walks.in_order(self._store, self._states, self._wanted)

    async def _chosen_ids(self) -> AsyncIterator[list[str]]:
        """Ids that the other queue does not know need no lookup here."""
        listed = list(self._wanted.ids)
        if not listed or any(each.head for each in await index_records.of(self._target, listed)):
            async for page in self._chosen():
                yield [entry.message.id for entry in page if entry.message.id]

    async def _note_staying(self) -> None:
        """As lua/lib/ordering/keyed_removal.lua would judge them."""
        leaving: dict[str | None, str | None] = {}  # of each key, the latest id
        async for page in self._chosen():
            for entry in page:
                message, ticket, ahead = entry.message, entry.ticket, entry.ahead
                if ahead and leaving.get(message.key) != ahead:
                    self._staying.add(ticket)
                elif ticket or not message.entry:  # a parked one without a ticket was skipped
                    leaving[message.key] = message.id

    async def _except_conflicts(self) -> None:
        """A conflict is a live message there, which was not published as this one was."""
        self._wanted, known_there = await self._wanted.anchored(self._store), set[str]()
        if self._wanted.ids or (await summary(self._target)).ids:
            async for ids in self._chosen_ids():
                here, there = [
                    await index_records.of(each, ids) for each in (self._store, self._target)
                ]
                for id, own, other in zip(ids, here, there, strict=True):
                    if other.head and other.head != own.head and not other.ending:
                        known_there.add(id)
        conflicts = {
            entry.message.id or ""
            async for page in lookup.pages(self._target, known_there, envelopes=False)
            for entry in page
        }
        self._wanted = replace(self._wanted, excepted=frozenset(conflicts))
        self._unmet -= conflicts

    async def _claimed(self) -> int:
        count = 0
        if self._states == _STATES and (self._unmet or not self._wanted.ids):
            async for page in lookup.in_state(self._store, State.CLAIMED, self._wanted):
                count += len(page)
                self._held |= {entry.message.id for entry in page} & self._unmet
        return max(count, len(self._held & self._unmet))

    def _is_wanted(self, entry: Entry) -> bool:
        if entry.message.receipt and self._wanted.takes(entry):
            self._held.add(entry.message.id)
        return super()._is_wanted(entry)

    async def _remove(self, entries: list[Entry]) -> list[int]:
        if self._count:  # the other queue's server may have filled up since the start
            await outbox.probe(self._target, needs_room=True)
        gone = await super()._remove(entries)
        await outbox.relay(self._store, self._target.name)
        return gone
