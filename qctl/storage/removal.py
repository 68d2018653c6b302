"""Takes chosen messages out of a queue, a page at a time: what purge, cancel and move share."""

from collections.abc import AsyncIterator, Sequence, Set
from dataclasses import replace
from hashlib import sha1
from itertools import compress

from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT, Effect, Store
from qctl.format.entry import STREAMS, Entry, part_of
from qctl.format.hand_on import postmark
from qctl.models import Progress, State
from qctl.storage import exporting, lookup, successors, walks
from qctl.storage.filters import EVERYTHING, Filter
from qctl.storage.process_names import operator
from qctl.storage.removal_pending import Noted
from qctl.storage.removal_successors import NotedFollowers
from qctl.storage.summary import summary


class Removal:
    """Covers what was there when it began, so it ends under live publishing.

    With ids, it asks the index instead, and follows those messages through their moves.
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
        self._unmet = set(wanted.ids)
        self._count = self._total = self._forgotten = self._unblocked = 0
        self._order = successors.InOrder()
        self._wants_more = len(wanted.ids) != 1 and State.PENDING in states
        self._name = _name_of(self._event, states, wanted)
        self._has_keys = False
        self._staying: set[bytes] = set()  # of those that a move leaves behind their key

    async def begin(self, is_dry: bool = False) -> None:
        self._wanted = await self._wanted.anchored(self._store)
        self._started = await self._store.now()
        self._before = await summary(self._store)
        self._total = sum(getattr(self._before, state) for state in self._states)
        self._pending = Noted(self._store, self._wanted, self._in_order)
        if self._wanted.ids:
            return
        self._newest = {state: await self._newest_in(state) for state in self._states}
        self._followers = NotedFollowers(self._store, self._wanted)
        if State.PENDING in self._states and not (is_dry and self._wanted == EVERYTHING):
            if self._before.behind:
                await self._followers.note(self._started)
            await self._pending.note(self._started)

    async def _newest_in(self, state: State) -> int:
        """The latest arrival that is covered. Another server's clock may have run ahead."""
        if state not in STREAMS:
            return self._started
        last, *_ = await self._store.read("inspect.dead_letters", STREAMS[state], 0, "-", "+", 0)
        return int(last.partition(b"-")[0])

    async def _how_many(self) -> int:
        """Those that it would take."""
        if self._wanted == EVERYTHING:
            return self._total
        if self._wanted.ids:
            return sum([len(page) async for page in self._by_id(self._wanted.ids)])
        count = self._pending.count + self._followers.count
        for state in set(self._states) - {State.PENDING}:
            async for page in walks.pages(self._store, state, self._wanted, alone=self._is_alone):
                count += len(page)
        return count

    async def _remaining(self) -> int:
        counts = await summary(self._store)
        return sum(getattr(counts, state) for state in self._states)

    async def _take_all(self) -> None:
        await (self._take_by_id() if self._wanted.ids else self._take_by_walking())
        # Not after an error: a repeat should still find the followers, and then frees their keys.
        is_whole = self._wanted == EVERYTHING and len(self._states) == len(walks.FLOW)
        name = "" if is_whole else self._name
        while (self._before.held_keys or self._has_keys) and await self._store.write(
            "free_keys", "held", name
        ):
            pass

    async def _by_id(self, ids: Set[str]) -> AsyncIterator[list[Entry]]:
        """Pages of the wanted messages with these ids. Any behind their key come last."""
        store, wanted = self._store, replace(self._wanted, ids=ids)
        envelopes, behind = self._needs_envelopes or bool(wanted.content), list[Entry]()
        if self._is_alone:
            pages = lookup.in_state(store, self._states[0], wanted, envelopes, alone=True)
        else:
            pages = lookup.pages(store, ids, envelopes)
        async for page in pages:
            page = [each for each in page if self._is_wanted(each)]
            behind += (each for each in page if each.message.behind)
            yield [each for each in page if not each.message.behind]
        yield sorted(behind, key=lambda each: each.ticket)

    async def _take_by_id(self) -> None:
        left = set(self._wanted.ids)
        for _ in range(lookup.ROUNDS):
            missed, count, self._staying = list[Entry](), self._count, set()
            async for page in self._by_id(left):
                for batch in lookup.batches(page):
                    gone = await self._take(batch)
                    missed += (each for each, flag in zip(batch, gone, strict=True) if not flag)
            # A message that has stayed behind its key may be free now, if any other has gone.
            if not missed or (len(missed) == len(self._staying) and count == self._count):
                return
            left = {each.message.id or "" for each in missed}
        raise lookup.TooFast(self._store, left)

    async def _take_by_walking(self) -> None:
        for state in self._states:
            await (
                self._pending.delete(self._take) if state is State.PENDING else self._other(state)
            )
        await self._new_heads()
        behind = successors.pages(self._store, self._wanted, self._started)
        async for page in self._order.merged(behind if self._followers.count else None):
            await self._take(page)
        if not (self._in_order or self._needs_envelopes):  # now they would come after later ones
            await self._new_heads()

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
                if exporting.is_whole_entry(entry)
                and not (stamp.isdigit() and int(stamp) > self._newest[state])
            ]
            now = self._order.without_followers(covered := covered[:left])
            left -= len(covered) - len(now) + sum(await self._take(now))
            if not left:
                return

    def _is_wanted(self, entry: Entry) -> bool:
        is_there = entry.message.state in self._states and exporting.is_whole_entry(entry)
        return is_there and self._wanted.takes(entry)

    async def _take(self, entries: list[Entry]) -> list[int]:
        gone: list[int] = []
        is_pending = not entries or part_of(entries[0]) == "pending"  # then the caller has divided
        for batch in [entries] if is_pending else lookup.batches(entries):
            gone += await self._remove(batch) if batch else []
            if self._on_progress:
                self._on_progress(self._count, self._total)
        return gone

    async def _remove(self, entries: list[Entry]) -> list[int]:
        """They are of one state. Returns 1 for each that it removed, and 0 for one that is gone."""
        mark, names = postmark(self._store.transport.durability), lookup.names(entries)
        if self._needs_envelopes and names[0] == "claimed":  # a replace may change the envelope
            names[2::2] = [sha1(e.envelope, usedforsecurity=False).hexdigest() for e in entries]
        arguments: list[Argument] = [self._event, operator(), self._reason, mark]
        arguments += (int(self._forget_ids), int(self._wants_more), self._name, *names)
        call = self._store.call("remove", arguments, self._effect)
        flags, forgotten = await self._store.run(call, self._repeat)
        gone = [int(flag > 0) for flag in flags]
        self._has_keys |= any(entry.message.key for entry in entries)
        self._unblocked += sum(e.message.blocking for e in compress(entries, gone))
        self._staying |= {e.ticket for e, flag in zip(entries, flags, strict=True) if flag < 0}
        self._unmet -= {entry.message.id for entry in compress(entries, gone)}
        self._count, self._forgotten = self._count + sum(gone), self._forgotten + forgotten
        return gone


def _name_of(event: str, states: Sequence[State], wanted: Filter) -> str:
    """The same for a repeat of the same command. lua/lib/ordering/keyed_removal.lua says why."""
    choice = event, states, sorted(wanted.ids), replace(wanted, ids=frozenset())
    return sha1(ascii(choice).encode(), usedforsecurity=False).hexdigest()[:16]
