"""Reads the messages of one state page by page, oldest first. Such an iteration is a *walk*.

The problem: one script reads only a bounded page, and the queue changes between pages. A walk must
still yield exactly once each message that stays in its state, and must end while producers go on.

The approach depends on the Redis structure of the state:

- pending is a list. `pending_walk` explains that walk. Pending successors come from `successors`.
- delayed and claimed are sorted sets. The cursor is the last score and member. Members that were
  created after the start of the walk are left out.
- failed and quarantined are streams. The cursor is an entry id, and the last entry is fixed at the
  start of the walk.

A message that changes its state during a walk may be yielded twice or not at all. `complete_walk`
closes that gap for exports.
"""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from qctl.connection.links import Argument
from qctl.connection.store import Store, decode_text
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry, Message, entry_from_envelope
from qctl.format.receipts import MICROSECOND_DIGITS, MILLISECOND_DIGITS, claim_time_ms
from qctl.models import State, datetime_from_ms
from qctl.storage import journal, successors
from qctl.storage.compact_set import CompactMultiset
from qctl.storage.filters import MATCH_ALL, Filter, script_filter_arguments
from qctl.storage.pending_walk import PendingWalk, page_sizes, pending_entries

ReplyRow = list[Any]  # one message in a script's reply, as lua/lib/states/pages.lua describes it
ClaimDetail = Literal["receipts", "headers", "envelopes"]  # how much of each claim a row contains

# The states in the order in which messages flow through them. If they are walked in this order, a
# message that moves meanwhile is more likely to be found twice than to be missed.
STATES_IN_FLOW_ORDER = (
    State.DELAYED,
    State.PENDING,
    State.CLAIMED,
    State.FAILED,
    State.QUARANTINED,
)

_MAX_ENTRY_TIME_DIGITS = 20  # a stream entry id begins with a 64-bit time


async def pages(
    store: Store,
    state: State,
    message_filter: Filter = MATCH_ALL,
    with_envelopes: bool = False,
    with_retry_reasons: bool = False,
    with_successors: bool = True,
) -> AsyncIterator[list[Entry]]:
    """Yield the entries of a state that match the filter. A page may be empty.

    Pending and delayed entries always have their envelopes, and the others only `with_envelopes`.
    With `with_retry_reasons`, each delayed retry gets the reason for its failure from the journal.
    """
    message_filter = await message_filter.resolve(store)
    with_envelopes = with_envelopes or bool(message_filter.payload)
    unfiltered: AsyncIterator[list[Entry]]
    if state is State.PENDING:
        walk = PendingWalk(store, message_filter.ids)
        unfiltered = (pending_entries(page) async for page in walk.pages())
    elif state is State.DELAYED:
        row_pages = _sorted_set_pages(
            store, "inspect.delayed", script_filter_arguments(message_filter.ids)
        )
        unfiltered = ([delayed_entry(row) for row in rows] async for rows, _ in row_pages)
        if with_retry_reasons:
            unfiltered = add_retry_reasons(store, unfiltered)
    elif state in DEAD_LETTER_STREAMS:
        unfiltered = _dead_letter_pages(store, state, message_filter, with_envelopes)
    else:
        claims = claim_rows(
            store, state, message_filter, "envelopes" if with_envelopes else "headers"
        )
        unfiltered = ([claim_entry(row, state) for row in rows] async for rows in claims)
    async for page in unfiltered:
        yield await message_filter.select(store, page)
    if state is State.PENDING and with_successors:
        async for page in successors.pages(store, message_filter):
            yield page


async def pages_in_key_order(
    store: Store, states: Sequence[State], message_filter: Filter, with_envelopes: bool = False
) -> AsyncIterator[list[Entry]]:
    """Walk several states, with all successors last, so that each ordering key stays in order."""
    message_filter = await message_filter.resolve(store)
    merger = successors.KeyOrderMerger()
    for state in states:
        async for page in pages(
            store,
            state,
            message_filter,
            with_envelopes,
            with_retry_reasons=len(states) == 1,
            with_successors=False,
        ):
            yield merger.defer_successors(page)
    successor_pages = successors.pages(store, message_filter) if State.PENDING in states else None
    async for page in merger.merge(successor_pages):
        yield page


async def add_retry_reasons(
    store: Store, delayed_pages: AsyncIterator[list[Entry]]
) -> AsyncIterator[list[Entry]]:
    """Give each delayed retry the reason and the time of its last failure."""
    reasons = None  # this reads the whole journal, so it waits for the first retry
    async for page in delayed_pages:
        for index, entry in enumerate(page):
            message = entry.message
            if message.attempt <= 1:
                continue
            if reasons is None:
                reasons = await journal.retry_reasons(store)
            reason = reasons.get((message.id, message.attempt - 1))
            delayed_ms = entry.handle[:MILLISECOND_DIGITS]  # the reject created the delay token
            rejected_at = (
                datetime_from_ms(int(delayed_ms)) if reason and delayed_ms.isdigit() else None
            )
            message = replace(message, reason=reason, rejected_at=rejected_at)
            page[index] = entry._replace(message=message)
        yield page


async def claim_rows(
    store: Store, state: State, message_filter: Filter, detail: ClaimDetail
) -> AsyncIterator[list[ReplyRow]]:
    """Yield the rows of the claimed, expired or unleased messages, earliest deadline first.

    Only the ids and the owner of the filter apply.

    A renewal changes a claim's score. If it moves the claim ahead of the cursor, the claim is read
    again, and is dropped as a repeat. A renewal with a shorter lease can move an unread claim
    behind the cursor. So if the first pass does not account for every claim, a second pass follows.
    """
    min_score = b"+inf" if state is State.UNLEASED else b"-inf"
    max_score = await store.now_ms() if state is State.EXPIRED else math.inf
    owner = (message_filter.owner or "").encode(errors="replace")
    arguments: list[Argument] = [detail, owner, *script_filter_arguments(message_filter.ids)]
    seen_receipts = CompactMultiset()
    unaccounted = await store.run_command("ZCARD", store.keys.part("leases"))
    page_count = 0
    for _ in range(2):
        async for rows, read_count in _sorted_set_pages(
            store, "inspect.claims", arguments, min_score, max_score
        ):
            new_rows = [row for row in rows if seen_receipts.add(row[0], if_absent=True)]
            repeats = len(rows) - len(new_rows)
            unaccounted -= read_count - repeats
            page_count += 1
            yield new_rows
        if state is not State.CLAIMED or page_count == 1 or unaccounted == 0:
            return


async def _sorted_set_pages(
    store: Store,
    script: str,
    arguments: Sequence[Argument],
    min_score: bytes = b"-inf",
    max_score: float = math.inf,
) -> AsyncIterator[tuple[list[ReplyRow], int]]:
    """Yield each page's rows, and how many members the page covers. A row begins member, score.

    Members that were created after the first page are dropped, so that a slow reader still reaches
    the end. The count includes the members that the script's own filter has left out, but not the
    members that are dropped here.
    """
    score = min_score
    member = b""
    started = b""  # in microseconds
    for size in page_sizes():
        now, page = await store.read(script, size, score, member, *arguments)
        rows, score, member, read_count, has_more = page
        started = started or now
        store.on_read(read_count)
        # A member is a delay token or a receipt, and both begin with the time of their creation.
        kept = [row for row in rows if not started < row[0][:MICROSECOND_DIGITS] <= now]
        is_past_range = float(score) > max_score
        if is_past_range:
            kept = [row for row in kept if float(row[1]) <= max_score]
        dropped_count = len(rows) - len(kept)
        yield kept, read_count - dropped_count
        if is_past_range or not has_more:
            return


async def _dead_letter_pages(
    store: Store, state: State, message_filter: Filter, with_envelopes: bool
) -> AsyncIterator[list[Entry]]:
    ids_or_entries = script_filter_arguments(message_filter.ids or message_filter.entries)
    arguments: list[Argument] = [int(with_envelopes), *ids_or_entries]
    first = b"-"
    last = b"+"  # the first reply replaces this with the stream's last entry at that time
    sizes = page_sizes()
    while first:
        last, first, rows, read_count = await store.read(
            "inspect.dead_letters", DEAD_LETTER_STREAMS[state], next(sizes), first, last, *arguments
        )
        store.on_read(read_count)
        yield [dead_letter_entry(state, row) for row in rows]


def delayed_entry(row: ReplyRow) -> Entry:
    token, due_ms, data = row
    return entry_from_envelope(State.DELAYED, token, data, datetime_from_ms(float(due_ms)))


def claim_entry(row: ReplyRow, state: State = State.CLAIMED) -> Entry:
    receipt, deadline, id, attempt, owner, data, size, key, replacement = row
    # `replacement` is "+DUE,FRONT," for a message that was replaced during its claim, or else "".
    due_ms, _, front = replacement[1:].partition(b",")
    message = Message(
        state,
        decode_text(id) or None,
        attempt,
        receipt=decode_text(receipt),
        owner=decode_text(owner) or None,
        claimed_at=datetime_from_ms(claim_time_ms(decode_text(receipt))),
        lease_until=datetime_from_ms(float(deadline)),
        key=decode_text(key) or None,
        replaced=bool(replacement),
        due_at=datetime_from_ms(int(due_ms or 0)),
    )
    return Entry(message, receipt, data, size, front=front == b"1,")


def dead_letter_entry(state: State, row: ReplyRow) -> Entry:
    (
        entry_id,
        id,
        attempt,
        owner,
        reason,
        is_unreadable,
        original_entry_id,
        data,
        size,
        key,
        stored_order_entry,
        predecessor_id,
    ) = row
    failed_ms = (original_entry_id or entry_id).partition(b"-")[0]
    has_time = failed_ms.isdigit() and len(failed_ms) <= _MAX_ENTRY_TIME_DIGITS
    message = Message(
        state,
        decode_text(id) or None,
        attempt,
        owner=decode_text(owner) or None,
        failed_at=datetime_from_ms(int(failed_ms)) if has_time else None,
        entry=decode_text(entry_id),
        reason=decode_text(reason),
        key=decode_text(key) or None,
        behind=bool(predecessor_id),
        blocking=bool(stored_order_entry and not predecessor_id),
    )
    return Entry(
        message,
        entry_id,
        data,
        size,
        readable=not is_unreadable,
        original_entry_id=original_entry_id,
        order_entry=stored_order_entry,
        predecessor_id=decode_text(predecessor_id),
    )
