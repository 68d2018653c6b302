"""Takes chosen messages out of a queue, a page at a time: what purge, cancel and move share."""

from collections.abc import Sequence
from itertools import compress

from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT, Effect, Store
from qctl.format.entry import STREAMS, Entry, part_of
from qctl.format.handing import postmark
from qctl.models import Progress, State
from qctl.ops import export, followers, free_keys, search, walks
from qctl.ops.actors import operator
from qctl.ops.filters import EVERYTHING, Filter
from qctl.ops.removal_followers import NotedFollowers
from qctl.ops.removal_pending import Noted
from qctl.ops.summary import summary


class Removal:
    """Covers what was there when it began, so it ends under live publishing.

    With ids and more than one state, it also follows those messages through their moves.
    Heads go before their followers, and hold their keys to the end, so that none of those starts.
    """

    _event: str  # these as lua/remove.lua takes them
    _reason = b""
    _forget_ids = False
    _effect: Effect = "durable"
    _repeat = SAFE_TO_REPEAT
    _in_order = False
    _needs_envelopes = False

    def __init__(
        self, store: Store, states: Sequence[State], wanted: Filter, on_progress: Progress | None
    ) -> None:
        self._store = store.watched(
            lambda *_: on_progress and on_progress(self._count, self._total)
        )
        self._on_progress = on_progress
        self._states = states
        self._wanted = wanted
        self._is_alone = len(states) == 1
        self._chases = bool(wanted.ids) and not self._is_alone
        self._unmet = set(wanted.ids)
        self._count = self._total = self._forgotten = self._unblocked = 0
        self._order = followers.InOrder()
        self._wants_more = len(wanted.ids) != 1 and State.PENDING in states
        self._holding: list[bytes] = []  # tickets
        self._staying: set[bytes] = set()  # of those that a move leaves behind their key

    async def begin(self, is_dry: bool = False) -> None:
        self._wanted = await self._wanted.anchored(self._store)
        self._started = await self._store.now()
        self._before = await summary(self._store)
        self._newest = {state: await self._newest_in(state) for state in self._states}
        self._total = sum(getattr(self._before, state) for state in self._states)
        self._pending = Noted(self._store, self._wanted, self._in_order)
        self._followers = NotedFollowers(self._store, self._wanted)
        if State.PENDING in self._states and not (is_dry and self._wanted == EVERYTHING):
            if self._before.behind:
                await self._followers.note(self._started)
            await self._pending.note(self._started)

    async def _newest_in(self, state: State) -> int:
        """The latest arrival that is covered. Another server's clock may have run ahead."""
        if state not in STREAMS:
            return self._started
        last, *_ = await self._store.read("inspect.parked", STREAMS[state], 0, "-", "+", 0)
        return int(last.partition(b"-")[0])

    async def _how_many(self) -> int:
        """Those that it would take."""
        if self._wanted == EVERYTHING:
            return self._total
        if self._chases:
            found = await search.find(self._store, self._wanted.ids, bool(self._wanted.content))
            return sum(map(self._is_wanted, found))
        count = self._pending.count + self._followers.count
        for state in set(self._states) - {State.PENDING}:
            async for page in walks.pages(self._store, state, self._wanted, alone=self._is_alone):
                count += len(page)
        return count

    async def _remaining(self) -> int:
        counts = await summary(self._store)
        return sum(getattr(counts, state) for state in self._states)

    async def _take_all(self) -> None:
        for state in self._states:
            await (
                self._pending.delete(self._take) if state is State.PENDING else self._other(state)
            )
        await self._new_heads()
        behind = followers.pages(self._store, self._wanted, self._started)
        async for page in self._order.merged(behind if self._followers.count else None):
            await self._take(page)
        if not (self._in_order or self._needs_envelopes):  # now they would come after later ones
            await self._new_heads()
        if self._chases and self._unmet:
            envelopes = self._needs_envelopes or bool(self._wanted.content)
            await search.chase(self._store, self._unmet, self._catch, envelopes)
        # Not after an error: a repeat should still find the followers. A sweep frees them later.
        await free_keys.free(self._store, "held", self._holding)

    async def _new_heads(self) -> None:
        async for page in self._followers.now_heads(self._states, self._needs_envelopes):
            await self._take(page)

    async def _other(self, state: State) -> None:
        left = getattr(self._before, state)
        async for page in walks.pages(
            self._store, state, self._wanted, self._needs_envelopes, self._is_alone
        ):
            # Tokens, receipts and entry ids all begin with the time.
            stamps = (entry.handle.partition(b"-")[0][:13] for entry in page)
            covered = [
                entry
                for entry, stamp in zip(page, stamps, strict=True)
                if export.is_whole_entry(entry)
                and not (stamp.isdigit() and int(stamp) > self._newest[state])
            ]
            now = self._order.without_followers(covered := covered[:left])
            left -= len(covered) - len(now) + sum(await self._take(now))
            if not left:
                return

    def _is_wanted(self, entry: Entry) -> bool:
        is_there = entry.message.state in self._states and export.is_whole_entry(entry)
        return is_there and self._wanted.takes(entry)

    async def _catch(self, entry: Entry) -> bool | None:
        """Take a message that is wanted by its id, and has changed its state meanwhile."""
        is_taken = await self._take([entry]) == [1] if self._is_wanted(entry) else None
        return None if entry.ticket in self._staying and not is_taken else is_taken

    async def _take(self, entries: list[Entry]) -> list[int]:
        gone = await self._remove(entries) if entries else []
        if self._on_progress:
            self._on_progress(self._count, self._total)
        return gone

    async def _remove(self, entries: list[Entry]) -> list[int]:
        """They are of one state. Returns 1 for each that it removed, and 0 for one that is gone."""
        part, mark = part_of(entries[0]), postmark(self._store.transport.durability)
        arguments: list[Argument] = [self._event, operator(), self._reason, mark]
        arguments += (int(self._forget_ids), int(self._wants_more), part)
        arguments += (entries[0].handle, entries[-1].handle) if part == "pending" else (0, 0)
        for message, handle, envelope, *_ in entries:
            id = (message.id or "").encode()
            arguments += (envelope if part == "pending" else handle, id, message.attempt)
        call = self._store.call("remove", arguments, self._effect)
        flags, forgotten, holding = await self._store.run(call, self._repeat)
        gone = [int(flag > 0) for flag in flags]
        self._holding += holding
        self._unblocked += sum(e.message.blocking for e in compress(entries, gone))
        self._staying |= {e.ticket for e, flag in zip(entries, flags, strict=True) if flag < 0}
        self._unmet -= {entry.message.id for entry in compress(entries, gone)}
        self._count, self._forgotten = self._count + sum(gone), self._forgotten + forgotten
        return gone
