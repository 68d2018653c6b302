"""Moves messages to another queue, through the outbox."""

from dataclasses import dataclass, field, replace

from qctl.connection.store import Store
from qctl.errors import InvalidInput, keeping
from qctl.format import tickets
from qctl.format.entry import Entry
from qctl.models import Progress, State
from qctl.ops import export, journal, outbox, outcome, walks
from qctl.ops.census import Census
from qctl.ops.config import config
from qctl.ops.filters import Filter
from qctl.ops.removal import Removal
from qctl.ops.summary import summary

_STATES = [state for state in export.FLOW if state is not State.CLAIMED]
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
        if "order" in (await config(self._store)).features:
            await self._note_staying()
        count = await self._how_many() - len(self._staying)
        return self._result(count, max(0, self._total - count), await self._claimed(), [])

    async def run(self) -> Moved:
        await outbox.probe(self._target, needs_room=True)
        # What an earlier move has left.
        finished = (await outbox.relay(self._store, self._target.name)).moved
        await self._except_conflicts()
        await self.begin()
        try:
            await self._take_all()
            claimed = await self._claimed()
            self._held |= {tickets.parse(ticket).id for ticket in self._staying}
            events = await journal.latest(self._store, self._unmet - self._held)
            there = "moved", f"to {self._target.name}"
            earlier = {id for id, event in events.items() if (event.event, event.reason) == there}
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

    async def _note_staying(self) -> None:
        """As lua/lib/leave.lua would judge them."""
        leaving: dict[str | None, str | None] = {}  # of each key, the latest id
        async for page in walks.in_order(self._store, self._states, self._wanted):
            for message, *_, ticket, ahead in page:
                if ahead and leaving.get(message.key) != ahead:
                    self._staying.add(ticket)
                elif ticket or not message.entry:  # a parked one without a ticket was skipped
                    leaving[message.key] = message.id

    async def _except_conflicts(self) -> None:
        """The other queue is read only if it has published one of these ids itself."""
        census, conflicts = Census(self._target), set[str]()
        for state in self._states if (await summary(self._target)).ids else ():
            async for page in walks.pages(self._store, state, self._wanted, alone=self._is_alone):
                ids = [entry.message.id for entry in page if entry.message.id]
                here, there = [
                    await outcome.id_records(each, ids) for each in (self._store, self._target)
                ]
                for id, own, other in zip(ids, here, there, strict=True):
                    if other and other != own:
                        if not census.taken_at:
                            await census.take()
                        conflicts |= {id} if census.holds(id) else set()
        self._wanted = replace(self._wanted, excepted=frozenset(conflicts))
        self._unmet -= conflicts

    async def _claimed(self) -> int:
        count = 0
        if self._states == _STATES:
            async for page in walks.pages(self._store, State.CLAIMED, self._wanted):
                count += len(page)
                self._held |= {entry.message.id for entry in page} & self._unmet
        return max(count, len(self._held & self._unmet))

    async def _catch(self, entry: Entry) -> bool | None:
        if entry.message.receipt and self._wanted.takes(entry):
            self._held.add(entry.message.id)
        return await super()._catch(entry)

    async def _remove(self, entries: list[Entry]) -> list[int]:
        has_keys = any(entry.message.key for entry in entries)
        await outbox.probe(self._target, "order" * has_keys, needs_room=True)
        gone = await super()._remove(entries)
        await outbox.relay(self._store, self._target.name)
        return gone
