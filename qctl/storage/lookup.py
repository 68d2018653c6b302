"""Finds messages by id, through the index.

A scan is needed only for an entry that another client has pushed, or that the migration has yet to
reach. A message that qctl moves during such a scan is in the index afterwards.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import Unavailable
from qctl.format import checks
from qctl.format.entry import Entry, part_of, waiting
from qctl.models import WHOLE_STATES, State, moment
from qctl.storage import index_records, successors, walks
from qctl.storage.filters import Filter

ROUNDS = 50  # of an operation whose message has moved on whenever it is to be taken
SHORT_BATCH = 250  # messages of a script that does much for each

_SCANS = 5
_LETTERS = b"dpcfqb"  # of places, in the order in which messages are given: followers last
_RETURNS = ("rescheduled", "released", "reclaimed", "retried")  # counters
_ENTRY_OF: dict[bytes, Callable[[walks.Row], Entry]] = {
    b"pending": lambda row: waiting(State.PENDING, *row),
    b"followers": lambda row: successors.entry(*row),
    b"delayed": walks.delayed_entry,
    b"claimed": walks.claim_entry,
    b"failed": lambda row: walks.parked_entry(State.FAILED, row),
    b"quarantine": lambda row: walks.parked_entry(State.QUARANTINED, row),
}


class _Answer(NamedTuple):
    id: str
    record: bytes | None
    scan: bytes  # what else has to be read for this id: nothing, "pending" or "all"
    entries: list[Entry]


class TooFast(Unavailable):
    def __init__(self, store: Store, ids: Set[str]) -> None:
        super().__init__(
            f"{store.name} moves too fast to catch {', '.join(sorted(ids)[:10])}",
            "Repeat the command, or pause the queue first.",
        )


async def pages(
    store: Store, ids: Set[str], envelopes: bool, scans_pending: bool = True
) -> AsyncIterator[list[Entry]]:
    """Each message with one of these ids, once: state by state, and oldest first in each."""
    unsure: list[_Answer] = []
    page: list[Entry] = []
    size = 0
    async for answer in _ask(store, await _in_order(store, ids), envelopes):
        if answer.scan == b"all" or (answer.scan and scans_pending):
            unsure.append(answer)
            continue
        page += answer.entries
        size += sum(len(entry.envelope) for entry in answer.entries)
        if len(page) >= checks.BATCH_COUNT or size >= checks.BATCH_BYTES:
            yield page
            page, size = [], 0
    yield page
    for _ in range(_SCANS):
        if not unsure:
            return
        found, unsure = await _scan(store, unsure, envelopes)
        for page in found:
            yield page
    if unsure:
        raise TooFast(store, {answer.id for answer in unsure})


async def find(
    store: Store, ids: Set[str], envelopes: bool, scans_pending: bool = True
) -> list[Entry]:
    found = [e async for page in pages(store, ids, envelopes, scans_pending) for e in page]
    return sorted(found, key=lambda entry: WHOLE_STATES.index(State(entry.message.state)))


async def without_scan(store: Store, ids: Sequence[str]) -> list[Entry]:
    """Only what the index leads to, without envelopes, for a caller that has to be quick."""
    return [entry async for answer in _ask(store, ids, False) for entry in answer.entries]


async def in_state(
    store: Store, state: State, wanted: Filter, envelopes: bool = False, alone: bool = False
) -> AsyncIterator[list[Entry]]:
    """As `walks.pages`, but through the index if the filter has ids."""
    if not wanted.ids:
        found = walks.pages(store, state, wanted, envelopes, alone)
    else:
        wanted, envelopes = await wanted.anchored(store), envelopes or bool(wanted.content)
        of_ids = pages(store, wanted.ids, envelopes, state is State.PENDING)
        found = (await only(store, state, page) async for page in of_ids)
        found = walks.with_reasons(store, found) if alone and state is State.DELAYED else found
        found = (wanted.sift(page) async for page in found)
    async for page in found:
        yield page


async def only(store: Store, state: State, page: list[Entry]) -> list[Entry]:
    """The entries that are in a state, be that a whole state or a part of the claimed."""
    if state in WHOLE_STATES:
        return [entry for entry in page if entry.message.state == state]
    now = moment(await store.now())

    def is_in_state(entry: Entry) -> bool:
        until = entry.message.lease_until
        return bool(until and now and until <= now) if state is State.EXPIRED else not until

    claims = (entry for entry in page if entry.message.receipt and is_in_state(entry))
    return [entry._replace(message=replace(entry.message, state=state)) for entry in claims]


def batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Divides a page among scripts: each batch is of one part, and pending ones front first."""
    for part, group in groupby(entries, part_of):
        same, size = list(group), SHORT_BATCH
        if part == "pending":
            same.sort(key=lambda entry: entry.handle)
            is_dense = same[-1].handle - same[0].handle < checks.BATCH_COUNT
            size = checks.BATCH_COUNT if is_dense and same[0].handle > walks.DEEP else size
        yield from (same[first : first + size] for first in range(0, len(same), size))


def names(entries: Sequence[Entry]) -> list[Argument]:
    """The part and the messages of a batch, as `read_all` in lua/lib/states/locations.lua takes them."""
    part = part_of(entries[0])
    pairs = ((e.envelope, e.handle) if part == "pending" else (e.handle, "") for e in entries)
    return [part, *(each for pair in pairs for each in pair)]


async def _in_order(store: Store, ids: Set[str]) -> list[str]:
    def position(place: bytes) -> Any:
        letter, handle = _LETTERS.find(place[:1]), place[1:]
        if place[:1] == b"b":
            return letter, 0, handle
        numbers = [int(n) for n in handle.replace(b"-", b" ").split() if n.isdigit()]
        if place[:1] == b"d":
            return letter, 0, numbers[2:3] + numbers  # by due time
        return letter, 0, [-n for n in numbers] if handle[:1] == b"-" else numbers

    listed = sorted(ids)
    if len(listed) == 1:
        return listed
    found = await index_records.of(store, listed)
    places = {id: position(r.places[0]) for id, r in zip(listed, found, strict=True) if r.places}
    return sorted(listed, key=lambda id: places.get(id, (len(_LETTERS),)))


async def _ask(store: Store, ids: Sequence[str], envelopes: bool) -> AsyncIterator[_Answer]:
    done = 0
    while done < len(ids):
        some = ids[done : done + SHORT_BATCH]
        fields = (id.encode(errors="replace") for id in some)
        reply = await store.read("inspect.find_by_id", int(envelopes), *fields)
        done += len(reply)
        for id, (record, scan, rows) in zip(some, reply, strict=False):
            entries = (_ENTRY_OF[part](row) for part, row in rows)
            # That character may stand for bytes that are not UTF-8, which only a scan can match.
            scan = b"all" if "\ufffd" in id else scan
            yield _Answer(id, record, scan, [e for e in entries if e.message.id == id])


async def _scan(
    store: Store, unsure: list[_Answer], envelopes: bool
) -> tuple[list[list[Entry]], list[_Answer]]:
    """Returns the pages of what it has found, and the ids that need another scan."""
    before, wanted = await _old_moves(store), Filter({answer.id for answer in unsure})
    scans_all = any(answer.scan == b"all" for answer in unsure)
    # In the order in which messages flow, so that only a message that goes back can be missed.
    walked = [page async for page in successors.pages(store, wanted)] if scans_all else []
    for state in walks.FLOW if scans_all else [State.PENDING]:
        walked += [p async for p in walks.pages(store, state, wanted, envelopes, False, False) if p]
    after = await _old_moves(store)
    sightings: defaultdict[str | None, list[Entry]] = defaultdict(list)
    for entry in (entry for page in walked for entry in page):
        sightings[entry.message.id].append(entry)

    indexed: list[Entry] = []
    again: list[_Answer] = []
    earlier = {answer.id: answer.record for answer in unsure}
    async for answer in _ask(store, list(earlier), envelopes):
        sighted = sightings.pop(answer.id, [])
        may_have_gone_back = not sighted and before[1:] != after[1:]
        has_moved = answer.record != earlier[answer.id]
        if not answer.scan or (has_moved and answer.entries):
            indexed += answer.entries
        elif has_moved or may_have_gone_back:
            again.append(answer)
        else:
            is_one_that_moved = before != after and len(set(map(part_of, sighted))) > 1
            sightings[answer.id] = sighted[-1:] if is_one_that_moved else sighted
            indexed += [e for e in answer.entries if not scans_all and part_of(e) != "pending"]
    kept = {id(entry) for entries in sightings.values() for entry in entries}
    return [*([e for e in page if id(e) in kept] for page in walked), indexed], again


async def _old_moves(store: Store) -> list[bytes | None]:
    """The claims and returns so far, if the queue's format lets a qctl move messages unindexed."""
    version, *counts = await store.ask(
        "HMGET", store.keys.part("meta"), "version", "claimed", *_RETURNS
    )
    return counts if version in (b"1", b"2") else []
