"""Lists a queue's messages, and groups them by the reason for their failure."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from datetime import datetime

from qctl.connection.store import Store
from qctl.format import reasons
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry, Message, with_payload
from qctl.models import MAIN_STATES, State
from qctl.storage import index_records, lookup, walks, worker_reports
from qctl.storage.filters import MATCH_ALL, Filter

_MAX_REASON_GROUPS = 10_000  # any further patterns share the group "(others)"
# The order of states for listing one ordering key. Dead letters come first: such a message is
# either the key's first message, or an earlier failure that the key has skipped.
_KEY_LISTING_ORDER = MAIN_STATES[::-1]


async def messages(
    store: Store, state: State | None, message_filter: Filter = MATCH_ALL, payloads: bool = False
) -> AsyncIterator[Message]:
    """Yield the messages that match the filter, from one state or, with None, from all states."""
    progress = None  # read at the first claimed message
    async for page in _matching_pages(store, state, await message_filter.resolve(store), payloads):
        for entry in page:
            message = with_payload(entry.message, entry.envelope) if payloads else entry.message
            if message.receipt:
                if progress is None:
                    progress = await worker_reports.read_progress(store)
                message = with_progress(message, progress)
            yield message


def with_progress(message: Message, progress: Mapping[str, tuple[datetime | None, str]]) -> Message:
    """Add a claimed message's latest progress. `progress` has a time and a text, by receipt."""
    latest = progress.get(message.receipt or "")
    if not latest:
        return message
    time, text = latest
    return replace(message, progress_at=time, progress=text)


async def _matching_pages(
    store: Store, state: State | None, message_filter: Filter, with_envelopes: bool
) -> AsyncIterator[list[Entry]]:
    if message_filter.ids and not state:
        with_envelopes = with_envelopes or bool(message_filter.payload)
        yield await message_filter.select(
            store, await lookup.find(store, message_filter.ids, with_envelopes)
        )
        return
    if message_filter.key and not state:
        async for page in walks.pages_in_key_order(
            store, _KEY_LISTING_ORDER, message_filter, with_envelopes
        ):
            yield page
        return
    only_dead_letters = not state and (message_filter.reason or message_filter.entries)
    for current in [state] if state else MAIN_STATES:
        if only_dead_letters and current not in DEAD_LETTER_STREAMS:
            continue
        if message_filter.owner and current in (State.PENDING, State.DELAYED):
            continue  # these messages have no owner
        async for page in lookup.pages_in_state(
            store, current, message_filter, with_envelopes, with_retry_reasons=state is not None
        ):
            yield page


class ReasonGroup(tuple[str, int]):
    """A pair of a reason's pattern and the number of messages with that pattern.

    `example` is the summary of the last reason that was listed. `first_at` and `last_at` are the
    earliest and the latest time of failure, or None if no time is known.
    """

    example: str
    first_at: datetime | None
    last_at: datetime | None


async def group_by_reason(listed: AsyncIterator[Message]) -> list[ReasonGroup]:
    """Group messages by the pattern of their reason, with the most common pattern first."""
    counts: Counter[str] = Counter()
    last_reasons: dict[str, str] = {}
    first_times: dict[str, datetime] = {}
    last_times: dict[str, datetime] = {}
    async for message in listed:
        reason = message.reason or ""
        pattern = reasons.pattern(reason)
        if pattern not in counts and len(counts) >= _MAX_REASON_GROUPS:
            pattern = "(others)"
        counts[pattern] += 1
        last_reasons[pattern] = reason
        if time := message.failed_at or message.rejected_at:
            first_times[pattern] = min(time, first_times.get(pattern, time))
            last_times[pattern] = max(time, last_times.get(pattern, time))
    groups = []
    for pattern, count in counts.most_common():
        group = ReasonGroup((pattern, count))
        group.example = reasons.summary(last_reasons[pattern])
        group.first_at = first_times.get(pattern)
        group.last_at = last_times.get(pattern)
        groups.append(group)
    return groups


async def is_id_known(store: Store, id: str) -> bool:
    """Whether this id was published to the queue, and its record is still kept."""
    (record,) = await index_records.read_records(store, [id])
    return bool(record.publish_info)
