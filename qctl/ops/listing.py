"""Lists a queue's messages."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace

from qctl.connection.store import Store
from qctl.format.entry import STREAMS, Entry, Message, with_payload
from qctl.models import WHOLE_STATES, State
from qctl.ops import search, walks, workers
from qctl.ops.filters import EVERYTHING, Filter
from qctl.text import brief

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
                progress = await workers.progress(store) if progress is None else progress
                if latest := progress.get(message.receipt):
                    message = replace(message, progress_at=latest[0], progress=latest[1])
            yield message


async def _pages(
    store: Store, state: State | None, wanted: Filter, envelopes: bool
) -> AsyncIterator[list[Entry]]:
    if wanted.ids and not state:
        yield wanted.sift(await search.find(store, wanted.ids, envelopes or bool(wanted.content)))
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
        async for page in walks.pages(store, each, wanted, envelopes, alone=bool(state)):
            yield page


async def by_reason(found: AsyncIterator[Message]) -> list[tuple[str, int]]:
    """How many messages have each reason, commonest first."""
    counts: Counter[str] = Counter()
    async for message in found:
        reason = brief(message.reason or "")
        counts[reason if reason in counts or len(counts) < _MOST_REASONS else "(others)"] += 1
    return counts.most_common()


async def knows_id(store: Store, id: str) -> bool:
    return bool(await store.ask("HEXISTS", store.keys.part("ids"), id.encode(errors="replace")))
