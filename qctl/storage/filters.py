"""Selects the messages that an operation applies to.

To add a filter to the library, edit only this file:

1. Declare and document the keyword in `MessageFilters`. Every method that filters then accepts it.
2. Add a field of the same name to `Filter`, with the default None. Check it in `__post_init__`.
3. Apply the field in `Filter._matches_message`.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, TypedDict

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks, reasons
from qctl.format.entry import Entry, Message
from qctl.models import FieldValues, State, TimeOrAge, datetime_from_ms
from qctl.storage import batches, index_records
from qctl.storage.payload_filter import PayloadFilter, build_payload_filter


class MessageFilters(TypedDict, total=False):
    """The filter keywords of `messages`, `reasons`, `retry`, `move`, `export` and `purge`.

    A message must pass every filter that is given. None is the same as leaving the filter out.
    """

    reason: str | None
    """The failure reason contains this text, ignoring case, or has this pattern from `reasons`."""

    since: TimeOrAge | None
    """The message's time is at or after this one: an aware datetime, or a duration ago.

    A message's time is when it failed, or else when it was claimed, or else when it was published.
    """

    until: TimeOrAge | None
    """The message's time is at or before this one. See `since`."""

    where: FieldValues | None
    """The payload is JSON, and has each of these values at its path, as in {"user.id": 42}."""

    grep: str | bytes | None
    """The payload contains this text, in the same case. JSON also matches with escapes decoded."""

    key: str | None
    """The message has this ordering key."""

    batch: str | None
    """The message belongs to the batch with this name. `NotFound` if there is no such batch."""


@dataclass(frozen=True)
class Filter:
    """A validated selection of messages. A field that is empty or None selects every message.

    `build_filter` makes a Filter from the arguments of a public method.

    A field's repr must be the same in every process, because storage/removal.py hashes the repr
    into the name of a removal's key locks.
    """

    ids: Set[str] = frozenset()
    entries: Set[str] = frozenset()  # the stream entry ids of dead letters
    reason: str | None = None
    owner: str | None = None  # a host, or one "host:pid"
    since: TimeOrAge | None = None
    until: TimeOrAge | None = None
    payload: PayloadFilter | None = None  # `where` and `grep`, which need the envelopes
    excluded_ids: Set[str] = frozenset()
    key: str | None = None
    batch: str | None = None
    batch_number: str = ""  # set by `resolve`

    def __post_init__(self) -> None:
        candidates = (self.reason, self.owner, *self.ids, *self.entries)
        texts = [value for value in candidates if value is not None]
        if not all(isinstance(value, str) for value in texts):
            raise InvalidInput("ids, entries, reasons and owners must be strings")
        if "" in texts:
            raise InvalidInput(
                "an id, an entry, a reason or an owner is empty", "Is a variable unset?"
            )
        if self.key is not None:
            checks.ordering_key(self.key)
        if self.batch is not None:
            batches.check_name(self.batch)
        _check_time(self.since)
        _check_time(self.until)

    async def resolve(self, store: Store) -> "Filter":
        """Return this filter with the batch's number, and with `since` and `until` as datetimes."""
        since = await _to_datetime(store, self.since)
        until = await _to_datetime(store, self.until)
        batch_number = self.batch_number
        if self.batch and not batch_number:
            batch_number = (await batches.read_record(store, self.batch))["number"]
        return replace(self, since=since, until=until, batch_number=batch_number)

    async def select(self, store: Store, page: list[Entry]) -> list[Entry]:
        """Return the entries of the page that match. Call `resolve` first."""
        if self == MATCH_ALL:
            return page
        matching = [entry for entry in page if self._matches(entry)]
        if not self.batch:
            return matching
        ids = [entry.message.id or "" for entry in matching]
        records = await index_records.read_records(store, ids)
        return [
            entry
            for entry, record in zip(matching, records, strict=True)
            if record.batch_number == self.batch_number
        ]

    def _matches(self, entry: Entry) -> bool:
        if not self._matches_message(entry.message):
            return False
        return self.payload is None or self.payload.matches(entry.envelope)

    def _matches_message(self, message: Message) -> bool:
        if self.ids and message.id not in self.ids:
            return False
        if message.id in self.excluded_ids:
            return False
        if self.entries and message.entry not in self.entries:
            return False
        if self.key and message.key != self.key:
            return False
        if self.reason and not reasons.matches(self.reason, message.reason or ""):
            return False
        # With the colons, "web" matches the owner "web:123" but not "web2:123".
        if self.owner and not f"{message.owner or ''}:".startswith(f"{self.owner}:"):
            return False
        return self._matches_time(message.failed_at or message.claimed_at or message.published_at)

    def _matches_time(self, time: datetime | None) -> bool:
        if isinstance(self.since, datetime) and (time is None or time < self.since):
            return False
        if isinstance(self.until, datetime):
            return time is not None and time <= self.until
        return True


def _check_time(time: TimeOrAge | None) -> None:
    if time is None:
        return
    if isinstance(time, datetime):
        if time.tzinfo is None:
            raise InvalidInput("a time needs a time zone")
        return
    if not isinstance(time, timedelta | int | float):
        raise InvalidInput(f"a time must be a datetime or a duration, not {type(time).__name__}")
    if not isinstance(time, timedelta) and time >= checks.UNIX_TIME_THRESHOLD:
        raise InvalidInput("a time that is a number means seconds ago, not a Unix time")
    checks.seconds("time", time)


async def _to_datetime(store: Store, time: TimeOrAge | None) -> datetime | None:
    if time is None or isinstance(time, datetime):
        return time
    milliseconds = await store.now_ms() - checks.milliseconds("time", time)
    return datetime_from_ms(max(1, milliseconds))  # 0 or less would give None, which means no bound


MATCH_ALL = Filter()


def build_filter(
    filters: MessageFilters,
    *,
    ids: Iterable[str] | None = None,
    entries: Iterable[str] | None = None,
    owner: str | None = None,
    allow_empty_ids: bool = False,
) -> Filter:
    """Validate the selection arguments of a public method, and combine them into a `Filter`.

    Python does not check the keys of `**filters`, so an unknown keyword raises TypeError here.
    Call this function before any I/O. An empty `ids` is refused unless `allow_empty_ids` is set,
    because it would select every message.
    """
    for keyword in filters:
        if keyword not in MessageFilters.__annotations__:
            known = ", ".join(MessageFilters.__annotations__)
            raise TypeError(f"unexpected keyword argument {keyword!r}. The filters are {known}")
    id_set = frozenset(checks.strings("ids", ids))
    entry_set = frozenset(checks.strings("entries", entries))
    if ids is not None and not id_set and not allow_empty_ids:
        raise InvalidInput("the ids are empty", "To select the whole state, leave the ids out.")
    # Every filter except `where` and `grep` goes to the Filter field of the same name.
    fields: dict[str, Any] = dict(filters)
    payload = build_payload_filter(where=fields.pop("where", None), grep=fields.pop("grep", None))
    return Filter(ids=id_set, entries=entry_set, owner=owner, payload=payload, **fields)


def parse_state(name: str, also_suggest: Iterable[str] = ()) -> State:
    """Return the state with this name. `also_suggest` adds valid names to the error's hint."""
    try:
        return State(name)
    except ValueError:
        valid_names = ", ".join([*State, *also_suggest])
        raise InvalidInput(f"'{name}' is not a state", f"Use {valid_names}.") from None


def parse_state_or_all(name: str, also_suggest: Iterable[str] = ()) -> State | None:
    """Like `parse_state`, but return None for "all"."""
    return None if name == "all" else parse_state(name, [*also_suggest, "all"])


def script_filter_arguments(names: Set[str]) -> list[bytes]:
    """Encode ids or entry ids as the arguments of a listing script, which returns only those.

    Returns no arguments if the script cannot do the filtering. The script then returns every
    message, and the caller filters the page.
    """
    # U+FFFD may stand for stored bytes that are not UTF-8, which the script would not match.
    if len(names) > checks.CHUNK_COUNT or any("\ufffd" in name for name in names):
        return []
    return [name.encode(errors="replace") for name in names]
