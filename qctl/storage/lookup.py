"""Finds messages by id.

The problem: the index usually says where an id's messages are, but it does not cover an entry that
another client has pushed, or a message that the migration from an older format has not reached.
Those can only be found by a scan, and a scan can miss a message that moves while it runs.

The approach:

1. Ask the index, with lua/inspect/find_by_id.lua. For each id, the script returns the messages that
   it has found, and says whether a scan is needed too: of the pending list, or of all states.
2. Scan for the ids that need it.
3. Ask the index again. qctl indexes every message that it moves, so a message that has escaped the
   scan is in the index by now.
4. Repeat steps 2 and 3 for any id that is still uncertain, a few times at most.

This module also groups entries into the chunks and arguments that a script needs to change them.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence, Set
from dataclasses import replace
from hashlib import sha1
from itertools import chain, groupby
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import Unavailable
from qctl.format import checks
from qctl.format.entry import Entry, Message, entry_from_envelope, queue_part_of
from qctl.models import MAIN_STATES, State, datetime_from_ms
from qctl.storage import index_records, successors, walks
from qctl.storage.filters import Filter

# An operation looks a message up and then changes it. The message can move in between, and the
# operation then tries again, up to this many times.
MAX_ROUNDS = 50
SMALL_CHUNK_COUNT = 250  # the chunk size for a script that does much work for each message
# Beyond this distance from both ends of the pending list, most of a script's time goes into
# reaching the entries. So few large chunks are cheaper there than many small ones.
DEEP_IN_PENDING = 100_000

_MAX_SCANS = 5
_MAX_IDS_IN_ERROR = 10
# The letters of the index's locations, in the order in which `pages` yields messages: delayed,
# pending, claimed, failed, quarantined, and successors last.
_LOCATION_ORDER = b"dpcfqb"
# The counters in `meta` of the moves that take a message back to an earlier state.
_BACKWARD_MOVE_COUNTERS = ("rescheduled", "released", "reclaimed", "retried")
_ENTRY_FROM_ROW: dict[bytes, Callable[[walks.ReplyRow], Entry]] = {
    b"pending": lambda row: entry_from_envelope(State.PENDING, *row),
    b"followers": lambda row: successors.successor_entry(*row),
    b"delayed": walks.delayed_entry,
    b"claimed": walks.claim_entry,
    b"failed": lambda row: walks.dead_letter_entry(State.FAILED, row),
    b"quarantine": lambda row: walks.dead_letter_entry(State.QUARANTINED, row),
}


class _IndexAnswer(NamedTuple):
    id: str
    record: bytes | None
    needed_scan: bytes  # b"" for none, b"pending" for the pending list, or b"all" for all states
    entries: list[Entry]


class _LegacyMoveCounts(NamedTuple):
    """The counters of a queue in format 1 or 2, where an older qctl can move unindexed messages."""

    claims: bytes | None
    backward_moves: list[bytes | None]


class MessageKeepsMoving(Unavailable):
    """Messages changed their location on every try to find or to change them."""

    def __init__(self, store: Store, ids: Set[str]) -> None:
        listed = ", ".join(sorted(ids)[:_MAX_IDS_IN_ERROR])
        super().__init__(
            f"{store.name} changes too fast: each try missed the messages with id {listed}",
            "Repeat the command, or pause the queue first.",
        )


async def pages(
    store: Store, ids: Set[str], with_envelopes: bool, scan_pending: bool = True
) -> AsyncIterator[list[Entry]]:
    """Yield each message with one of these ids once, state by state, oldest first in each state.

    Messages that needed a scan come last. If `scan_pending` is false, an entry that only a scan of
    the pending list would find is left out.
    """
    uncertain: list[_IndexAnswer] = []
    page: list[Entry] = []
    page_bytes = 0
    async for answer in _ask_index(store, await _sort_by_location(store, ids), with_envelopes):
        if answer.needed_scan == b"all" or (answer.needed_scan and scan_pending):
            uncertain.append(answer)
            continue
        page += answer.entries
        page_bytes += sum(len(entry.envelope) for entry in answer.entries)
        if len(page) >= checks.CHUNK_COUNT or page_bytes >= checks.CHUNK_BYTES:
            yield page
            page = []
            page_bytes = 0
    yield page
    for _ in range(_MAX_SCANS):
        if not uncertain:
            return
        found_pages, uncertain = await _scan_and_recheck(store, uncertain, with_envelopes)
        for page in found_pages:
            yield page
    if uncertain:
        raise MessageKeepsMoving(store, {answer.id for answer in uncertain})


async def find(
    store: Store, ids: Set[str], with_envelopes: bool, scan_pending: bool = True
) -> list[Entry]:
    """Like `pages`, but return one list, sorted by state."""
    found = [
        entry async for page in pages(store, ids, with_envelopes, scan_pending) for entry in page
    ]
    return sorted(found, key=lambda entry: MAIN_STATES.index(State(entry.message.state)))


async def find_without_scan(store: Store, ids: Sequence[str]) -> list[Entry]:
    """Return only the messages that the index finds, for a caller that has to be quick."""
    answers = _ask_index(store, ids, with_envelopes=False)
    return [entry async for answer in answers for entry in answer.entries]


async def pages_in_state(
    store: Store,
    state: State,
    message_filter: Filter,
    with_envelopes: bool = False,
    with_retry_reasons: bool = False,
) -> AsyncIterator[list[Entry]]:
    """Like `walks.pages`, but use the index if the filter has ids."""
    if not message_filter.ids:
        async for page in walks.pages(
            store, state, message_filter, with_envelopes, with_retry_reasons
        ):
            yield page
        return
    message_filter = await message_filter.resolve(store)
    with_envelopes = with_envelopes or bool(message_filter.payload)
    any_state = pages(
        store, message_filter.ids, with_envelopes, scan_pending=state is State.PENDING
    )
    found: AsyncIterator[list[Entry]]
    found = (await filter_by_state(store, state, page) async for page in any_state)
    if with_retry_reasons and state is State.DELAYED:
        found = walks.add_retry_reasons(store, found)
    async for page in found:
        yield await message_filter.select(store, page)


async def filter_by_state(store: Store, state: State, page: list[Entry]) -> list[Entry]:
    """Keep the entries in `state`. For "expired" and "unleased", matching claims get that state."""
    if state in MAIN_STATES:
        return [entry for entry in page if entry.message.state == state]
    now = datetime_from_ms(await store.now_ms())

    def is_in_state(claim: Message) -> bool:
        if state is State.EXPIRED:
            return bool(claim.lease_until and now and claim.lease_until <= now)
        return not claim.lease_until

    claims = (entry for entry in page if entry.message.receipt and is_in_state(entry.message))
    return [entry._replace(message=replace(entry.message, state=state)) for entry in claims]


def script_chunks(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Divide entries into chunks of the size of one script.

    All entries of a chunk are in the same part of the queue. Pending entries are front first.
    """
    for part, grouped in groupby(entries, queue_part_of):
        group = list(grouped)
        size = SMALL_CHUNK_COUNT
        if part == "pending":
            group.sort(key=lambda entry: entry.handle)
            first_depth = group[0].handle
            last_depth = group[-1].handle
            if first_depth > DEEP_IN_PENDING and last_depth - first_depth < checks.CHUNK_COUNT:
                size = checks.CHUNK_COUNT
        for start in range(0, len(group), size):
            yield group[start : start + size]


def script_arguments(entries: Sequence[Entry], pin_envelopes: bool = False) -> list[Argument]:
    """The arguments that identify a chunk to `read_all` in lua/lib/states/locations.lua.

    They are the part of the queue, and then two arguments for each message. With `pin_envelopes`,
    the script treats a claim as gone if `publish --replace` has changed its envelope meanwhile.
    """
    part = queue_part_of(entries[0])
    arguments: list[Argument] = [part]
    for entry in entries:
        if part == "pending":
            arguments += (entry.envelope, entry.handle)
        elif part == "claimed" and pin_envelopes:
            arguments += (entry.handle, sha1(entry.envelope, usedforsecurity=False).hexdigest())
        else:
            arguments += (entry.handle, "")
    return arguments


async def _sort_by_location(store: Store, ids: Set[str]) -> list[str]:
    """Sort ids by where the index has their first message. Ids without a location come last."""
    sorted_ids = sorted(ids)
    if len(sorted_ids) == 1:
        return sorted_ids
    records = await index_records.read_records(store, sorted_ids)
    sort_keys = {
        id: _location_sort_key(record.locations[0])
        for id, record in zip(sorted_ids, records, strict=True)
        if record.locations
    }
    last = (len(_LOCATION_ORDER),)
    return sorted(sorted_ids, key=lambda id: sort_keys.get(id, last))


def _location_sort_key(location: bytes) -> tuple[Any, ...]:
    """Order locations by their part of the queue, and within a part as a walk would."""
    letter = location[:1]
    handle = location[1:]
    rank = _LOCATION_ORDER.find(letter)
    if letter == b"b":  # order entries sort as text
        return rank, handle
    numbers = [int(word) for word in handle.replace(b"-", b" ").split() if word.isdigit()]
    if letter == b"d":  # a delay token is STAMP-SERIAL-DUE, and sorts by DUE first
        return rank, numbers[2:3] + numbers
    if handle.startswith(b"-"):  # a push to the front of pending has a negative number
        return rank, [-number for number in numbers]
    return rank, numbers


async def _ask_index(
    store: Store, ids: Sequence[str], with_envelopes: bool
) -> AsyncIterator[_IndexAnswer]:
    """Yield one answer for each id, in order."""
    answered = 0
    while answered < len(ids):
        chunk = ids[answered : answered + SMALL_CHUNK_COUNT]
        fields = (id.encode(errors="replace") for id in chunk)
        reply = await store.read("inspect.find_by_id", int(with_envelopes), *fields)
        answered += len(reply)  # the script may stop early, at its byte limit
        for id, (record, needed_scan, rows) in zip(chunk, reply, strict=False):
            # U+FFFD may stand for stored bytes that are not UTF-8, which only a scan can match.
            if "\ufffd" in id:
                needed_scan = b"all"
            entries = (_ENTRY_FROM_ROW[part](row) for part, row in rows)
            matching = [entry for entry in entries if entry.message.id == id]
            yield _IndexAnswer(id, record, needed_scan, matching)


async def _scan_and_recheck(
    store: Store, uncertain: list[_IndexAnswer], with_envelopes: bool
) -> tuple[list[list[Entry]], list[_IndexAnswer]]:
    """Steps 2 and 3. Returns the pages that were found, and the ids that need another scan."""
    records_before = {answer.id: answer.record for answer in uncertain}
    scans_all = any(answer.needed_scan == b"all" for answer in uncertain)
    moves_before = await _read_legacy_move_counts(store)
    scanned_pages = await _scan(store, set(records_before), scans_all, with_envelopes)
    moves_after = await _read_legacy_move_counts(store)
    scanned_by_id: defaultdict[str | None, list[Entry]] = defaultdict(list)
    for entry in chain.from_iterable(scanned_pages):
        scanned_by_id[entry.message.id].append(entry)

    from_scan: list[Entry] = []
    from_index: list[Entry] = []
    still_uncertain: list[_IndexAnswer] = []
    async for answer in _ask_index(store, list(records_before), with_envelopes):
        scanned = scanned_by_id[answer.id]
        has_moved = answer.record != records_before[answer.id]
        may_have_escaped = not scanned and moves_before.backward_moves != moves_after.backward_moves
        if not answer.needed_scan or (has_moved and answer.entries):
            from_index += answer.entries  # the index is more recent than the scan
        elif has_moved or may_have_escaped:
            still_uncertain.append(answer)
        else:
            # If an older qctl has moved messages, an id that was seen in several parts is taken
            # to be one message that moved on. Its last sighting is the most recent.
            is_one_message = (
                moves_before != moves_after and len(set(map(queue_part_of, scanned))) > 1
            )
            from_scan += scanned[-1:] if is_one_message else scanned
            if not scans_all:  # the scan has covered only the pending list
                from_index += [
                    entry for entry in answer.entries if queue_part_of(entry) != "pending"
                ]

    # Keep the pages and the order of the scan. Two entries can be equal, so compare identities.
    accepted = {id(entry) for entry in from_scan}
    found_pages = [[entry for entry in page if id(entry) in accepted] for page in scanned_pages]
    return [*found_pages, from_index], still_uncertain


async def _scan(
    store: Store, ids: Set[str], scans_all: bool, with_envelopes: bool
) -> list[list[Entry]]:
    """Walk the pending list or all states, and return the pages with these ids.

    The order is that in which messages flow, so only a message that moves backward can be missed.
    """
    by_ids = Filter(ids)
    found = [page async for page in successors.pages(store, by_ids)] if scans_all else []
    for state in walks.STATES_IN_FLOW_ORDER if scans_all else [State.PENDING]:
        async for page in walks.pages(store, state, by_ids, with_envelopes, with_successors=False):
            if page:
                found.append(page)
    return found


async def _read_legacy_move_counts(store: Store) -> _LegacyMoveCounts:
    """The counts are empty for a queue in the current format, where every move is indexed."""
    version, claims, *backward_moves = await store.run_command(
        "HMGET", store.keys.part("meta"), "version", "claimed", *_BACKWARD_MOVE_COUNTERS
    )
    if version in (b"1", b"2"):
        return _LegacyMoveCounts(claims, backward_moves)
    return _LegacyMoveCounts(None, [])
