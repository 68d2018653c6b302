"""Reads one state page by page, oldest first. A message that stays in it is met exactly once."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from qctl.connection.links import Argument
from qctl.connection.store import Store, text
from qctl.format.entry import STREAMS, Entry, Message, waiting
from qctl.format.receipts import claimed_at
from qctl.models import State, moment
from qctl.storage import journal, successors
from qctl.storage.compact_set import Seen
from qctl.storage.filters import EVERYTHING, Filter, for_script
from qctl.storage.pending_walk import PendingWalk, entries_of, page_sizes

Row = list[Any]  # as lua/lib/states/pages.lua describes it
Detail = Literal["receipts", "headers", "envelopes"]

# The way messages flow, so that one that moves meanwhile is more likely met twice than missed.
FLOW = (State.DELAYED, State.PENDING, State.CLAIMED, State.FAILED, State.QUARANTINED)
DEEP = 100_000  # entries from an end of pending, from where on a removal's cost is mostly its walk


async def pages(
    store: Store,
    state: State,
    wanted: Filter = EVERYTHING,
    envelopes: bool = False,
    alone: bool = False,
    with_followers: bool = True,
) -> AsyncIterator[list[Entry]]:
    """The entries that match. A page may be empty.

    Where that state `alone` was asked for, a delayed retry has the reason that the journal gives.
    """
    wanted, envelopes = await wanted.anchored(store), envelopes or bool(wanted.content)
    found: AsyncIterator[list[Entry]]
    if state is State.PENDING:
        found = (entries_of(page) async for page in PendingWalk(store, wanted.ids).pages())
    elif state is State.DELAYED:
        rows = _sorted_set(store, "inspect.delayed", b"-inf", math.inf, *for_script(wanted.ids))
        found = ([delayed_entry(row) for row in page] async for page, _ in rows)
        found = with_reasons(store, found) if alone else found
    elif state in STREAMS:
        found = _stream(store, state, wanted, envelopes)
    else:
        claims = claim_rows(store, state, wanted, detail(envelopes))
        found = ([claim_entry(row, state) for row in page] async for page in claims)
    async for page in found:
        yield wanted.sift(page)
    if state is State.PENDING and with_followers:
        async for page in successors.pages(store, wanted):
            yield page


async def in_order(
    store: Store, states: Sequence[State], wanted: Filter, envelopes: bool = False
) -> AsyncIterator[list[Entry]]:
    """The pages of these states, with the followers last. So each key's come in its order."""
    wanted, order = await wanted.anchored(store), successors.InOrder()
    for state in states:
        async for page in pages(store, state, wanted, envelopes, len(states) == 1, False):
            yield order.without_followers(page)
    behind = successors.pages(store, wanted) if State.PENDING in states else None
    async for page in order.merged(behind):
        yield page


async def with_reasons(
    store: Store, found: AsyncIterator[list[Entry]]
) -> AsyncIterator[list[Entry]]:
    reasons = None
    async for page in found:
        for number, entry in enumerate(page):
            if (message := entry.message).attempt > 1:
                reasons = await journal.reasons(store) if reasons is None else reasons
                reason = reasons.get((message.id, message.attempt - 1))
                stamp = entry.handle[:13]  # a token begins with the time at which it was made
                time = moment(int(stamp)) if reason and stamp.isdigit() else None
                page[number] = entry._replace(
                    message=replace(message, reason=reason, rejected_at=time)
                )
        yield page


def delayed_entry(row: Row) -> Entry:
    token, due, data = row
    return waiting(State.DELAYED, token, data, moment(float(due)))


def claim_entry(row: Row, state: State = State.CLAIMED) -> Entry:
    receipt, deadline, id, attempt, owner, data, size, key, mark = row
    due_ms, _, front = mark[1:].partition(b",")
    message = Message(
        state,
        text(id) or None,
        attempt,
        receipt=text(receipt),
        owner=text(owner) or None,
        claimed_at=moment(claimed_at(text(receipt))),
        lease_until=moment(float(deadline)),
        key=text(key) or None,
        replaced=bool(mark),
        due_at=moment(int(due_ms or 0)),
    )
    return Entry(message, receipt, data, size, front=front == b"1,")


def detail(envelopes: bool) -> Detail:
    return "envelopes" if envelopes else "headers"


async def claim_rows(
    store: Store, state: State, wanted: Filter, detail: Detail
) -> AsyncIterator[list[Row]]:
    """Only the ids and the owner of the filter apply."""
    lowest = b"+inf" if state is State.UNLEASED else b"-inf"
    highest = await store.now() if state is State.EXPIRED else math.inf
    owner = (wanted.owner or "").encode(errors="replace")
    choice: list[Argument] = [detail, owner, *for_script(wanted.ids)]
    seen, total, pages = Seen(), await store.ask("ZCARD", store.keys.part("leases")), 0
    # A renewal moves a claim ahead, where it is met again. One with a shorter lease moves it back,
    # and if that may have happened, it takes a second walk.
    for _ in range(2):
        async for rows, read in _sorted_set(store, "inspect.claims", lowest, highest, *choice):
            new = [row for row in rows if seen.add(row[0], once=True)]
            total, pages = total - read + len(rows) - len(new), pages + 1
            yield new
        if state is not State.CLAIMED or pages == 1 or total == 0:
            return


async def _sorted_set(
    store: Store, script: str, score: bytes, highest: float, *choice: Argument
) -> AsyncIterator[tuple[list[Row], int]]:
    """Pages, each with how many members it read, apart from rows that it has left out.

    Those are arrivals, so that they cannot keep a slow reader going.
    """
    member, began = b"", b""
    for size in page_sizes():
        now, (rows, score, member, read, more) = await store.read(
            script, size, score, member, *choice
        )
        began = began or now
        store.on_read(read)
        # Tokens and receipts begin with the time at which they were made.
        kept = [row for row in rows if not began < row[0][:16] <= now]
        if is_past := float(score) > highest:
            kept = [row for row in kept if float(row[1]) <= highest]
        yield kept, read - len(rows) + len(kept)
        if is_past or not more:
            return


async def _stream(
    store: Store, state: State, wanted: Filter, envelopes: bool
) -> AsyncIterator[list[Entry]]:
    choice: list[Argument] = [int(envelopes), *for_script(wanted.ids or wanted.entries)]
    first, last, sizes = b"-", b"+", page_sizes()
    while first:
        last, first, rows, read = await store.read(
            "inspect.dead_letters", STREAMS[state], next(sizes), first, last, *choice
        )
        store.on_read(read)
        yield [parked_entry(state, row) for row in rows]


def parked_entry(state: State, row: Row) -> Entry:
    entry, id, attempt, owner, reason, unreadable, origin, data, size, key, ticket, ahead = row
    time = (origin or entry).partition(b"-")[0]
    message = Message(
        state,
        text(id) or None,
        attempt,
        owner=text(owner) or None,
        failed_at=moment(int(time)) if time.isdigit() and len(time) < 21 else None,
        entry=text(entry),
        reason=text(reason),
        key=text(key) or None,
        behind=bool(ahead),
        blocking=bool(ticket and not ahead),
    )
    return Entry(message, entry, data, size, not unreadable, origin, False, ticket, text(ahead))
