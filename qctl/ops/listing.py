"""Reads a queue's messages page by page, oldest first, in constant memory."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from qctl.connection.store import Store, text
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.format.entry import STREAMS, Entry, waiting, with_payload
from qctl.format.receipts import claimed_at
from qctl.models import WHOLE_STATES, Message, State, When, moment
from qctl.text import brief

_FIRST_PAGE = 64  # most listings are short; pages double from here
_REMEMBERED_LEASES = 100_000
_MOST_REASONS = 10_000
_LIKE_A_UNIX_TIME = 1e9  # seconds: over 31 years


@dataclass(frozen=True)
class Filter:
    """Which messages to take. A time that is a duration means that long ago."""

    ids: Set[str] = frozenset()
    entries: Set[str] = frozenset()
    reason: str | None = None
    owner: str | None = None
    since: When | None = None
    until: When | None = None

    def __post_init__(self) -> None:
        texts = [t for t in (self.reason, self.owner, *self.ids, *self.entries) if t is not None]
        if not all(isinstance(each, str) for each in texts):
            raise InvalidInput("ids, entries, reasons and owners are strings")
        if "" in texts:
            raise InvalidInput(
                "an id, an entry, a reason or an owner is empty", "Is a variable unset?"
            )
        for time in (self.since, self.until):
            if isinstance(time, datetime) and time.tzinfo is None:
                raise InvalidInput("a time needs a time zone")
            if isinstance(time, int | float) and time >= _LIKE_A_UNIX_TIME:
                raise InvalidInput("a time that is a number means seconds ago, not a Unix time")
            if not isinstance(time, datetime | timedelta | int | float | None):
                raise InvalidInput(f"a time is a datetime or a duration, not {type(time).__name__}")
            if time is not None and not isinstance(time, datetime):
                checks.seconds("time", time)

    async def anchored(self, store: Store) -> "Filter":
        """This filter with its durations turned into times, by the server's clock."""

        async def fixed(time: When | None) -> datetime | None:
            if time is None or isinstance(time, datetime):
                return time
            return moment(max(1, await store.now() - checks.milliseconds("time", time)))

        return replace(self, since=await fixed(self.since), until=await fixed(self.until))

    def matches(self, message: Message) -> bool:
        """Call this on an anchored filter."""
        if self.ids and message.id not in self.ids:
            return False
        if self.entries and message.entry not in self.entries:
            return False
        if self.reason:
            reason = message.reason or ""
            if self.reason.casefold() not in f"{reason}\n{brief(reason)}".casefold():
                return False
        if self.owner and not f"{message.owner or ''}:".startswith(f"{self.owner}:"):
            return False
        time = message.failed_at or message.claimed_at or message.published_at
        if isinstance(self.since, datetime) and not (time and time >= self.since):
            return False
        return not isinstance(self.until, datetime) or bool(time and time <= self.until)


EVERYTHING = Filter()


def filter_of(
    ids: Iterable[str] | None = None,
    reason: str | None = None,
    since: When | None = None,
    until: When | None = None,
    owner: str | None = None,
    entries: Iterable[str] | None = None,
) -> Filter:
    chosen = frozenset(checks.strings("ids", ids)), frozenset(checks.strings("entries", entries))
    return Filter(*chosen, reason, owner, since, until)


def state_of(name: str, *others: str) -> State:
    try:
        return State(name)
    except ValueError:
        raise InvalidInput(
            f"'{name}' is not a state", f"Use {', '.join([*State, *others])}."
        ) from None


async def messages(
    store: Store, state: State | None, wanted: Filter = EVERYTHING, payloads: bool = False
) -> AsyncIterator[Message]:
    wanted = await wanted.anchored(store)
    for each in [state] if state else WHOLE_STATES:
        if each not in STREAMS and (wanted.reason or wanted.entries):
            continue
        if each in (State.PENDING, State.DELAYED) and wanted.owner:
            continue
        async for page in pages(store, each, wanted, envelopes=payloads):
            for entry in page:
                yield with_payload(entry.message, entry.envelope) if payloads else entry.message


async def pages(
    store: Store, state: State, wanted: Filter = EVERYTHING, envelopes: bool = False
) -> AsyncIterator[list[Entry]]:
    """The entries of one state that match. A page may be empty."""
    wanted = await wanted.anchored(store)
    if state is State.PENDING:
        found = _with_ids(store, wanted.ids) if wanted.ids else _pending(store)
    elif state is State.DELAYED:
        found = _delayed(store)
    elif state in STREAMS:
        found = _parked(store, state, envelopes)
    else:
        found = _claims(store, state, envelopes)
    async for page in found:
        yield page if wanted == EVERYTHING else [e for e in page if wanted.matches(e.message)]


async def by_reason(found: AsyncIterator[Message]) -> list[tuple[str, int]]:
    """How many messages have each reason, commonest first."""
    counts: Counter[str] = Counter()
    async for message in found:
        reason = brief(message.reason or "")
        counts[reason if reason in counts or len(counts) < _MOST_REASONS else "(others)"] += 1
    return counts.most_common()


async def knows_id(store: Store, id: str) -> bool:
    return bool(await store.ask("HEXISTS", store.keys.part("ids"), id.encode(errors="replace")))


async def pending_page(
    store: Store, skip: int, count: int = checks.BATCH_COUNT, id: str = ""
) -> tuple[int, int, list[Entry]]:
    """How many entries were read, the list's length, and the entries."""
    read, length, flat = await store.read(
        "inspect.pending", count, skip, id.encode(errors="replace")
    )
    found = zip(flat[::2], flat[1::2], strict=True)
    return read, length, [waiting(State.PENDING, depth, data) for depth, data in found]


def _sizes() -> Iterator[int]:
    size = _FIRST_PAGE
    while True:
        yield size
        size = min(2 * size, checks.BATCH_COUNT)


async def _pending(store: Store) -> AsyncIterator[list[Entry]]:
    depth, end = 0, None
    for size in _sizes():
        read, length, page = await pending_page(store, depth, size)
        end = length if end is None else end  # later publishes cannot keep it going
        yield page
        depth += read
        if not read or depth >= end:
            return


async def _with_ids(store: Store, ids: Set[str]) -> AsyncIterator[list[Entry]]:
    for id in sorted(ids):
        yield await _find(store, id)


async def _find(store: Store, id: str) -> list[Entry]:
    found: dict[tuple[int, bytes], Entry] = {}  # a publish meanwhile shows some entries again
    skip = 0
    while True:
        read, length, page = await pending_page(store, skip, id=id)
        found |= {(entry.handle, entry.envelope): entry for entry in page}
        skip += read
        if not read or skip >= length:
            return [found[place] for place in sorted(found)]


async def _delayed(store: Store) -> AsyncIterator[list[Entry]]:
    score, token = b"-inf", b""
    for size in _sizes():
        rows = await store.read("inspect.delayed", size, score, token)
        if not rows:
            return
        yield [waiting(State.DELAYED, row[0], row[2], moment(float(row[1]))) for row in rows]
        token, score, _ = rows[-1]


async def _claims(store: Store, state: State, envelopes: bool) -> AsyncIterator[list[Entry]]:
    now = await store.now()
    score, receipt = b"+inf" if state is State.UNLEASED else b"-inf", b""
    met: set[bytes] = set()  # a renewal moves a lease ahead of the cursor again
    for size in _sizes():
        rows = await store.read("inspect.claims", size, score, receipt, int(envelopes))
        page: list[Entry] = []
        for receipt, score, id, attempt, owner, data, length in rows:
            deadline = float(score)
            if state is State.EXPIRED and deadline > now:
                yield page
                return
            if receipt in met:
                continue
            if deadline < float("inf") and len(met) < _REMEMBERED_LEASES:
                met.add(receipt)
            message = Message(
                state,
                text(id) or None,
                attempt,
                receipt=text(receipt),
                owner=text(owner) or None,
                claimed_at=moment(claimed_at(text(receipt))),
                lease_until=moment(deadline),
            )
            page.append(Entry(message, receipt, data, length))
        if not rows:
            return
        yield page


async def _parked(store: Store, state: State, envelopes: bool) -> AsyncIterator[list[Entry]]:
    first, last = b"-", b"+"
    for size in _sizes():
        last, rows = await store.read(
            "inspect.parked", STREAMS[state], size, first, last, int(envelopes)
        )
        if not rows:
            return
        page = []
        for entry, id, attempt, owner, reason, unreadable, data, length in rows:
            message = Message(
                state,
                text(id) or None,
                attempt,
                owner=text(owner) or None,
                failed_at=moment(int(entry.partition(b"-")[0])),
                entry=text(entry),
                reason=text(reason),
            )
            page.append(Entry(message, entry, data, length, readable=not unreadable))
        yield page
        first = b"(" + rows[-1][0]
