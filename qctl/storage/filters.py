"""Which messages an operation takes."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks, reasons
from qctl.format.entry import Entry, Message
from qctl.models import State, When, Where, moment
from qctl.storage.payload_filter import Content, content_of


@dataclass(frozen=True)
class Filter:
    """Which messages to take. A time that is a duration means that long ago."""

    ids: Set[str] = frozenset()
    entries: Set[str] = frozenset()
    reason: str | None = None
    owner: str | None = None
    since: When | None = None
    until: When | None = None
    content: Content | None = None  # to judge this, an entry needs its envelope
    excepted: Set[str] = frozenset()  # ids
    key: str | None = None

    def __post_init__(self) -> None:
        texts = [t for t in (self.reason, self.owner, *self.ids, *self.entries) if t is not None]
        if not all(isinstance(each, str) for each in texts):
            raise InvalidInput("ids, entries, reasons and owners are strings")
        if "" in texts:
            raise InvalidInput(
                "an id, an entry, a reason or an owner is empty", "Is a variable unset?"
            )
        if self.key is not None:
            checks.key(self.key)
        for time in (self.since, self.until):
            if isinstance(time, datetime) and time.tzinfo is None:
                raise InvalidInput("a time needs a time zone")
            if isinstance(time, int | float) and time >= checks.LIKE_A_UNIX_TIME:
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

    def sift(self, page: list[Entry]) -> list[Entry]:
        return page if self == EVERYTHING else [e for e in page if self.takes(e)]

    def takes(self, entry: Entry) -> bool:
        """Call this on an anchored filter."""
        content = self.content
        return self._matches(entry.message) and (not content or content.holds(entry.envelope))

    def _matches(self, message: Message) -> bool:
        if (self.ids and message.id not in self.ids) or message.id in self.excepted:
            return False
        if self.entries and message.entry not in self.entries:
            return False
        if self.key and message.key != self.key:
            return False
        if self.reason and not reasons.matches(self.reason, message.reason or ""):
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
    where: Where | None = None,
    grep: str | bytes | None = None,
    key: str | None = None,
    *,
    owner: str | None = None,
    entries: Iterable[str] | None = None,
    may_be_empty: bool = False,
) -> Filter:
    chosen = frozenset(checks.strings("ids", ids)), frozenset(checks.strings("entries", entries))
    if ids is not None and not (chosen[0] or may_be_empty):
        raise InvalidInput("the ids are empty", "To take the whole state, leave them out.")
    return Filter(*chosen, reason, owner, since, until, content_of(where, grep), key=key)


def state_of(name: str, *others: str) -> State:
    try:
        return State(name)
    except ValueError:
        raise InvalidInput(
            f"'{name}' is not a state", f"Use {', '.join([*State, *others])}."
        ) from None


def state_or_all(name: str, *others: str) -> State | None:
    return None if name == "all" else state_of(name, *others, "all")


def for_script(names: Set[str]) -> list[bytes]:
    """Ids or entries for a script to look for. With none it returns all, for the caller to sift."""
    if len(names) > checks.BATCH_COUNT or any("\ufffd" in name for name in names):
        return []  # that character may stand for bytes that are not UTF-8
    return [name.encode(errors="replace") for name in names]
