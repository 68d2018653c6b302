"""Lists a queue's messages."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from datetime import datetime

from qctl.connection.store import Store
from qctl.format import reasons
from qctl.format.entry import STREAMS, Entry, Message, with_payload
from qctl.models import WHOLE_STATES, State
from qctl.storage import index_records, lookup, walks, worker_reports
from qctl.storage.filters import EVERYTHING, Filter

_MOST_REASONS = 10_000
_HEADS_FIRST = WHOLE_STATES[::-1]  # and before them the failures that were skipped


async def messages(
    store: Store, state: State | None, wanted: Filter = EVERYTHING, payloads: bool = False
) -> AsyncIterator[Message]:
    progress = None
    async for page in _pages(store, state, await wanted.anchored(store), payloads):
        for entry in page:
            message = with_payload(entry.message, entry.envelope) if payloads else entry.message
            if message.receipt:
                progress = await worker_reports.progress(store) if progress is None else progress
                message = with_progress(message, progress)
            yield message


def with_progress(message: Message, progress: Mapping[str, tuple[datetime | None, str]]) -> Message:
    latest = progress.get(message.receipt or "")
    return replace(message, progress_at=latest[0], progress=latest[1]) if latest else message


async def _pages(
    store: Store, state: State | None, wanted: Filter, envelopes: bool
) -> AsyncIterator[list[Entry]]:
    if wanted.ids and not state:
        yield wanted.sift(await lookup.find(store, wanted.ids, envelopes or bool(wanted.content)))
        return
    if wanted.key and not state:
        async for page in walks.in_order(store, _HEADS_FIRST, wanted, envelopes):
            yield page
        return
    for each in [state] if state else WHOLE_STATES:
        if not state and each not in STREAMS and (wanted.reason or wanted.entries):
            continue
        if each in (State.PENDING, State.DELAYED) and wanted.owner:
            continue
        async for page in lookup.in_state(store, each, wanted, envelopes, alone=bool(state)):
            yield page


class ReasonGroup(tuple[str, int]):
    """The pair of a pattern and a count. `example` is the latest of its reasons, on one line.

    `first_at` and `last_at` are when its messages failed, as far as that is known.
    """

    example: str
    first_at: datetime | None
    last_at: datetime | None


async def by_reason(found: AsyncIterator[Message]) -> list[ReasonGroup]:
    """How many messages have each pattern of reason, commonest first."""
    groups: dict[str, tuple[int, str, list[datetime]]] = {}
    async for message in found:
        reason = message.reason or ""
        pattern = reasons.pattern(reason)
        pattern = pattern if pattern in groups or len(groups) < _MOST_REASONS else "(others)"
        count, _, times = groups.get(pattern, (0, "", []))
        times = sorted(filter(None, [*times, message.failed_at or message.rejected_at]))
        groups[pattern] = count + 1, reason, times[:1] + times[-1:]
    result = []
    for pattern, (count, reason, times) in groups.items():
        result.append(group := ReasonGroup((pattern, count)))
        group.example = reasons.summary(reason)
        group.first_at, group.last_at = times or (None, None)
    return sorted(result, key=lambda group: -group[1])


async def knows_id(store: Store, id: str) -> bool:
    return bool((await index_records.of(store, [id]))[0].head)
